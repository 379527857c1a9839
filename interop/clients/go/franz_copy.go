package main

import (
	"context"
	"log"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// copy goes through a session, which sends the offsets and rewinds after an abort.
func (franz franzClient) copy(count int) error {
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(strings.Split(franz.bootstrap, ",")...),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)),
		kgo.ConsumeTopics(franz.topic),
		kgo.ConsumerGroup(franz.topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.TransactionalID(franz.topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	)
	if err != nil {
		return err
	}
	defer session.Close()
	background := context.Background()
	for transactions := 1; count > 0; transactions++ {
		fetches := session.PollRecords(background, 10)
		if err := fetches.Err(); err != nil {
			return err
		}
		if err := session.Begin(); err != nil {
			return err
		}
		var copies []*kgo.Record
		fetches.EachRecord(func(read *kgo.Record) {
			copies = append(copies, &kgo.Record{Topic: franz.topic + "-copy", Partition: read.Partition, Value: read.Value})
		})
		if err := session.ProduceSync(background, copies...).FirstErr(); err != nil {
			return err
		}
		wantsCommit := transactions%3 != 0
		committed, err := session.End(background, kgo.TransactionEndTry(wantsCommit))
		switch {
		case err != nil:
			return err
		case committed:
			count -= len(copies)
		case wantsCommit:
			log.Print("a commit became an abort")
		}
	}
	return nil
}
