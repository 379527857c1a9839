package main

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
)

const (
	null = "<null>"
	// No broker takes a larger record by default.
	maxLineBytes = 1 << 20
)

type header struct {
	name  string
	value []byte
}

// A nil key or value is null; an empty one is not.
type record struct {
	timestamp  time.Time
	key, value []byte
	headers    []header
}

func readRecords(input io.Reader) ([]record, error) {
	var records []record
	lines := bufio.NewScanner(input)
	lines.Buffer(nil, maxLineBytes)
	for lines.Scan() {
		fields := strings.Split(lines.Text(), "\t")
		milliseconds, err := strconv.ParseInt(fields[0], 10, 64)
		if err != nil {
			return nil, err
		}
		next := record{timestamp: time.UnixMilli(milliseconds), key: nullable(fields[1]), value: nullable(fields[2])}
		for _, field := range fields[3:] {
			name, value, _ := strings.Cut(field, "=")
			next.headers = append(next.headers, header{name, []byte(value)})
		}
		records = append(records, next)
	}
	return records, lines.Err()
}

func printAcked(partition int32, offset int64) {
	fmt.Printf("acked\t%d\t%d\n", partition, offset)
}

func printRecord(partition int32, offset int64, read record) {
	line := fmt.Sprintf("record\t%d\t%d\t%d\t%s\t%s",
		partition, offset, read.timestamp.UnixMilli(), printable(read.key), printable(read.value))
	for _, header := range read.headers {
		line += fmt.Sprintf("\t%s=%s", header.name, header.value)
	}
	fmt.Println(line)
}

func printOwnership(change string, partitions []int32) {
	for _, partition := range partitions {
		fmt.Printf("%s\t%d\n", change, partition)
	}
}

func nullable(field string) []byte {
	if field == null {
		return nil
	}
	return []byte(field)
}

func printable(field []byte) string {
	if field == nil {
		return null
	}
	return string(field)
}
