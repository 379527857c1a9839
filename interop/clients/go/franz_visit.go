package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func (franz franzClient) visitAll(folder string) error {
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	lines := strings.Split(strings.TrimSuffix(string(input), "\n"), "\n")
	outcomes := make([]string, len(lines))
	var visits sync.WaitGroup
	for index, line := range lines {
		visits.Go(func() {
			value, err := franz.visit(folder, strings.Split(line, "\t"))
			outcomes[index] = "read\t" + value
			if err != nil {
				outcomes[index] = "refused\t" + err.Error()
			}
		})
	}
	visits.Wait()
	fmt.Println(strings.Join(outcomes, "\n"))
	return nil
}

func (franz franzClient) visit(folder string, fields []string) (string, error) {
	patience, err := time.ParseDuration(fields[2] + "s")
	if err != nil {
		return "", err
	}
	options, err := securityOptions(folder, fields)
	if err != nil {
		return "", err
	}
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(fields[1]))...)
	if err != nil {
		return "", err
	}
	defer client.Close()
	limited, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	// A send is retried for as long as it may be, whereas this says why a connection fails.
	if err := client.Ping(limited); err != nil {
		return "", err
	}
	sent, err := client.ProduceSync(limited, &kgo.Record{Topic: franz.topic, Value: []byte(fields[0])}).First()
	if err != nil {
		return "", err
	}
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{franz.topic: {0: kgo.NewOffset().At(sent.Offset)}})
	fetches := client.PollRecords(limited, 1)
	if err := fetches.Err(); err != nil {
		return "", err
	}
	return string(fetches.Records()[0].Value), nil
}

func securityOptions(folder string, fields []string) ([]kgo.Opt, error) {
	authority, identity, mechanism, user, password := fields[4], fields[5], fields[6], fields[7], fields[8]
	var options []kgo.Opt
	if authority != "" {
		trusted, err := os.ReadFile(filepath.Join(folder, authority+".pem"))
		if err != nil {
			return nil, err
		}
		config := &tls.Config{RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM(trusted)
		if identity != "" {
			path := filepath.Join(folder, identity+".pem")
			certificate, err := tls.LoadX509KeyPair(path, path)
			if err != nil {
				return nil, err
			}
			// Go would keep back a certificate whose authority the server has not named.
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
				return &certificate, nil
			}
		}
		options = append(options, kgo.DialTLSConfig(config))
	}
	if login, known := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: user, Pass: password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
	}[mechanism]; known {
		options = append(options, kgo.SASL(login))
	}
	return options, nil
}
