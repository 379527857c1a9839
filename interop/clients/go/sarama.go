package main

import (
	"context"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

type saramaClient struct{ bootstrap, topic string }

func (client saramaClient) produce(codec string, records []record) error {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	if err := config.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}
	producer, err := sarama.NewSyncProducer(strings.Split(client.bootstrap, ","), config)
	if err != nil {
		return err
	}
	var sends []*sarama.ProducerMessage
	for _, next := range records {
		send := &sarama.ProducerMessage{
			Topic: client.topic, Timestamp: next.timestamp, Key: encoder(next.key), Value: encoder(next.value),
		}
		for _, header := range next.headers {
			send.Headers = append(send.Headers, sarama.RecordHeader{Key: []byte(header.name), Value: header.value})
		}
		sends = append(sends, send)
	}
	if err := producer.SendMessages(sends); err != nil {
		return err
	}
	for _, send := range sends {
		printAcked(send.Partition, send.Offset)
	}
	return producer.Close()
}

func (client saramaClient) consume(count int) error {
	consumer, err := sarama.NewConsumer(strings.Split(client.bootstrap, ","), sarama.NewConfig())
	if err != nil {
		return err
	}
	partitions, err := consumer.Partitions(client.topic)
	if err != nil {
		return err
	}
	messages := make(chan *sarama.ConsumerMessage)
	for _, partition := range partitions {
		reader, err := consumer.ConsumePartition(client.topic, partition, sarama.OffsetOldest)
		if err != nil {
			return err
		}
		go func() {
			for message := range reader.Messages() {
				messages <- message
			}
		}()
	}
	for range count {
		printSaramaRecord(<-messages)
	}
	return nil
}

func (client saramaClient) member(untilLeaving context.Context, group string) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	member, err := sarama.NewConsumerGroup(strings.Split(client.bootstrap, ","), group, config)
	if err != nil {
		return err
	}
	// Each call lasts for one generation of the group.
	for untilLeaving.Err() == nil {
		if err := member.Consume(untilLeaving, []string{client.topic}, client); err != nil {
			return err
		}
	}
	return member.Close()
}

func (client saramaClient) Setup(session sarama.ConsumerGroupSession) error {
	printOwnership("assigned", session.Claims()[client.topic])
	return nil
}

func (client saramaClient) Cleanup(session sarama.ConsumerGroupSession) error {
	printOwnership("revoked", session.Claims()[client.topic])
	return nil
}

func (saramaClient) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		printSaramaRecord(message)
	}
	return nil
}

func encoder(field []byte) sarama.Encoder {
	if field == nil {
		return nil
	}
	return sarama.ByteEncoder(field)
}

func printSaramaRecord(message *sarama.ConsumerMessage) {
	read := record{timestamp: message.Timestamp, key: message.Key, value: message.Value}
	for _, each := range message.Headers {
		read.headers = append(read.headers, header{string(each.Key), each.Value})
	}
	printRecord(message.Partition, message.Offset, read)
}
