package main

import (
	"bytes"
	"context"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// groupWindow is how far the publisher of either system may be ahead of the workers. JetStream is allowed as many
	// events that the stream has not confirmed, and as many that no worker has acknowledged, so neither limit holds it back.
	groupWindow = 16384
	// pullBatch is how many events a JetStream worker keeps on order. With the client's default of 500 it is a fifth slower.
	pullBatch = groupWindow / workers
)

// startJetStream has a stream on file storage, and workers that share a durable pull consumer. Each has a connection of
// its own. An event counts once a worker has sent its acknowledgement, which the server does not confirm.
func startJetStream(ctx context.Context, dir string, _ shape, deliver deliverFunc) ([]publishFunc, error) {
	connect, err := startBroker(&server.Options{JetStream: true, StoreDir: dir})
	if err != nil {
		return nil, err
	}
	conn, err := connect()
	if err != nil {
		return nil, err
	}
	done := asOneSubscriber(deliver)
	publisher, err := jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(groupWindow),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { done(nil, err) }))
	if err != nil {
		return nil, err
	}
	stream, err := publisher.CreateStream(ctx, jetstream.StreamConfig{Name: "events", Storage: jetstream.FileStorage})
	if err != nil {
		return nil, err
	}
	_, err = stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: "workers", AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: groupWindow,
	})
	for i := 0; i < workers && err == nil; i++ {
		err = startPulling(ctx, connect, done)
	}
	patiently := jetstream.WithStallWait(time.Minute)
	return []publishFunc{func(_ int, event []byte) error {
		// The client keeps the event until the stream has confirmed it.
		_, err := publisher.PublishAsync("events", bytes.Clone(event), patiently)
		return err
	}}, err
}

func startPulling(ctx context.Context, connect func() (*nats.Conn, error), done func(event []byte, err error)) error {
	conn, err := connect()
	if err != nil {
		return err
	}
	client, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	consumer, err := client.Consumer(ctx, "events", "workers")
	if err != nil {
		return err
	}
	_, err = consumer.Consume(func(m jetstream.Msg) { done(m.Data(), m.Ack()) }, jetstream.PullMaxMessages(pullBatch))
	return err
}
