package main

import (
	"context"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franzClient struct{ bootstrap, topic string }

var franzCodecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func (franz franzClient) connect(options ...kgo.Opt) (*kgo.Client, error) {
	logger := kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil))
	return kgo.NewClient(append(options, kgo.SeedBrokers(strings.Split(franz.bootstrap, ",")...), logger)...)
}

func (franz franzClient) produce(codec string, records []record) error {
	client, err := franz.connect(kgo.ProducerBatchCompression(franzCodecs[codec]))
	if err != nil {
		return err
	}
	defer client.Close()
	var sends []*kgo.Record
	for _, next := range records {
		send := &kgo.Record{Topic: franz.topic, Timestamp: next.timestamp, Key: next.key, Value: next.value}
		for _, header := range next.headers {
			send.Headers = append(send.Headers, kgo.RecordHeader{Key: header.name, Value: header.value})
		}
		sends = append(sends, send)
	}
	if err := client.ProduceSync(context.Background(), sends...).FirstErr(); err != nil {
		return err
	}
	for _, send := range sends {
		printAcked(send.Partition, send.Offset)
	}
	return nil
}

func (franz franzClient) consume(count int) error {
	client, err := franz.connect(kgo.ConsumeTopics(franz.topic))
	if err != nil {
		return err
	}
	defer client.Close()
	for count > 0 {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(printFranzRecord)
		count -= fetches.NumRecords()
	}
	return nil
}

func (franz franzClient) member(untilLeaving context.Context, group string) error {
	client, err := franz.connect(
		kgo.ConsumeTopics(franz.topic),
		kgo.ConsumerGroup(group),
		kgo.HeartbeatInterval(200*time.Millisecond),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			printOwnership("assigned", partitions[franz.topic])
		}),
		// This replaces the library's own callback, so the commit falls to us.
		kgo.OnPartitionsRevoked(func(_ context.Context, client *kgo.Client, partitions map[string][]int32) {
			if err := client.CommitUncommittedOffsets(context.Background()); err != nil {
				log.Fatal(err)
			}
			printOwnership("revoked", partitions[franz.topic])
		}),
	)
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		fetches := client.PollFetches(untilLeaving)
		fetches.EachRecord(printFranzRecord)
		if untilLeaving.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return err
		}
	}
}

func printFranzRecord(fetched *kgo.Record) {
	read := record{timestamp: fetched.Timestamp, key: fetched.Key, value: fetched.Value}
	for _, each := range fetched.Headers {
		read.headers = append(read.headers, header{each.Key, each.Value})
	}
	printRecord(fetched.Partition, fetched.Offset, read)
}
