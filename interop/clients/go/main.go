// Command client puts franz-go and sarama behind the command line that interop/README.md describes.
// The first argument names the library.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
)

type library interface {
	produce(codec string, records []record) error
	consume(count int) error
	// member stays in the group until the context ends.
	member(untilLeaving context.Context, group string) error
}

func main() {
	if err := run(os.Args[1], os.Args[2], os.Args[3], os.Args[4], os.Args[5]); err != nil {
		log.Fatal(err)
	}
}

func run(name, command, bootstrap, topic, argument string) error {
	client, known := map[string]library{
		"franz-go": franzClient{bootstrap, topic},
		"sarama":   saramaClient{bootstrap, topic},
	}[name]
	if !known {
		return fmt.Errorf("unknown library %q", name)
	}
	switch command {
	case "produce":
		records, err := readRecords(os.Stdin)
		if err != nil {
			return err
		}
		return client.produce(argument, records)
	case "consume":
		count, err := strconv.Atoi(argument)
		if err != nil {
			return err
		}
		return client.consume(count)
	case "copy":
		count, err := strconv.Atoi(argument)
		if err != nil {
			return err
		}
		if franz, canCopy := client.(franzClient); canCopy {
			return franz.copy(count)
		}
	case "visit":
		if franz, canVisit := client.(franzClient); canVisit {
			return franz.visitAll(argument)
		}
	case "member":
		return client.member(untilEndOfInput(), argument)
	}
	return fmt.Errorf("unknown command %q", command)
}

func untilEndOfInput() context.Context {
	ended, end := context.WithCancel(context.Background())
	go func() {
		defer end()
		if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
			log.Print(err)
		}
	}()
	return ended
}
