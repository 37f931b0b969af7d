package testnet_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

const readings = `
[types.readings.attributes]
celsius = { type = "number", min = -40, max = 120, step = 10 }
room    = { type = "string" }
`

func TestNodesHaveTheirGrants(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	net := testnet.New(t, readings)
	alice := net.Node("alice", testnet.Subscribe("readings: celsius >= 30"))
	sensor := net.Node("sensor", testnet.Publish("readings"))

	if _, err := sensor.Subscribe(ctx, "readings", ""); !errors.Is(err, node.ErrDenied) {
		t.Errorf("subscribing without a grant: %v", err)
	}
	sub, err := alice.Subscribe(ctx, "readings", "")
	if err != nil {
		t.Fatal(err)
	}
	const cold, hot = `{"celsius":12}`, `{"celsius":35}`
	for _, payload := range []string{cold, hot} {
		if err := sensor.Publish(ctx, "readings", node.Event{Payload: []byte(payload)}); err != nil {
			t.Fatal(err)
		}
	}
	for event, err := range sub.Events(ctx) {
		if err != nil || string(event.Payload) != hot || event.Publisher != "sensor" {
			t.Errorf("got %s from %q, and error %v", event.Payload, event.Publisher, err)
		}
		break
	}
	if err := sensor.Close(); err != nil {
		t.Errorf("closing a node before the test ends: %v", err)
	}
}

func TestOptionsReachTheNodes(t *testing.T) {
	net := testnet.New(t, readings, testnet.Epoch(time.Minute), testnet.Routing(node.Flood), testnet.Degree(1))
	for depth := 1; depth <= 3; depth++ {
		n := net.Node(fmt.Sprint("reader-", depth), testnet.Subscribe("readings"))
		if _, err := n.Subscribe(t.Context(), "readings", `room = "hall"`); err != nil {
			t.Fatal(err)
		}
		status := n.Status()
		if status.Routing != string(node.Flood) || time.Until(status.KeysUntil) > 10*time.Minute || status.Seats[0].Depth != depth {
			t.Errorf("reader %d has the status %+v", depth, status)
		}
	}
}

func TestRotateKeepsAMemberAndRevokeEndsIt(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	net := testnet.New(t, readings)
	alice := net.Node("alice", testnet.Subscribe("readings"))

	net.Rotate()
	if last, err := net.Admin().LastRotation(); err != nil || last.Generation != 1 {
		t.Fatalf("after Rotate the last rotation is %+v, with error %v", last, err)
	}
	if _, err := alice.Subscribe(ctx, "readings", ""); err != nil {
		t.Fatal(err)
	}

	net.Revoke("alice")
	select {
	case <-alice.Done():
	case <-ctx.Done():
	}
	if err := alice.Err(); !errors.Is(err, node.ErrDenied) {
		t.Errorf("after Revoke the node's error is %v", err)
	}
}
