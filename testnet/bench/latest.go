package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
)

// A reader catches up on a past of so many events, and checks what it gets. It leaves its subscriptions open.
type reader func(ctx context.Context, n *node.Node, events int) (figures, error)

// catchingUp measures what reading a past adds to the memory of a node, which is alone in this process.
func catchingUp(read reader, events int) trial {
	return func(ctx context.Context, dir string) (figures, error) {
		invite, stop, err := spawnPast(ctx, dir, events)
		if err != nil {
			return nil, err
		}
		defer stop()
		n, err := node.Open(ctx, node.Config{Dir: filepath.Join(dir, "subscriber"), Invite: invite, Log: warnings})
		if err != nil {
			return nil, err
		}
		var measured figures
		before, peak := liveKiB(), watchPeak()
		err = profiled(func() (err error) {
			measured, err = read(ctx, n, events)
			return err
		})
		if err != nil {
			return nil, err
		}
		held := liveKiB()
		measured[memory], measured[peakMemory] = held-before, max(held, peak())-before
		return measured, nil
	}
}

// readLatest times two clients of one view. The first has gone when the second comes, so the node ends up with one.
func readLatest(ctx context.Context, n *node.Node, events int) (figures, error) {
	s, measured := pastOf(events), figures{}
	for _, client := range []unit{firstClient, secondClient} {
		began := time.Now()
		sub, err := readBacklog(ctx, n, node.Latest("c"), s, viewKeys, func(key int) int { return (key+1)*s.run - 1 })
		measured[client] = micros(time.Since(began)) / 1000
		if err == nil && client == firstClient {
			err = sub.Close()
		}
		if err != nil {
			return nil, err
		}
	}
	return measured, nil
}

// readAll reads every event and keeps none, which shows what a replay leaves in memory without any view.
func readAll(ctx context.Context, n *node.Node, events int) (figures, error) {
	_, err := readBacklog(ctx, n, node.SinceAll(), pastOf(events), events, func(place int) int { return place })
	return figures{}, err
}

// readBacklog subscribes, and checks that the backlog has so many events, with the right one in each place.
func readBacklog(
	ctx context.Context, n *node.Node, start node.SubscribeOption, s shape, count int, numberAt func(place int) int,
) (*node.Subscription, error) {
	backlog, caughtUp := context.WithCancel(ctx)
	defer caughtUp()
	sub, err := n.Subscribe(ctx, "readings", "", start, node.OnCaughtUp(caughtUp), node.OnWait(func(string) {}))
	if err != nil {
		return nil, err
	}
	var expected []byte
	for place := 0; ; place++ {
		event, err := sub.Next(backlog)
		if errors.Is(err, context.Canceled) && place == count {
			return sub, ctx.Err()
		}
		if err != nil {
			return nil, fmt.Errorf("after %d of %d events: %w", place, count, err)
		}
		if expected = s.event(expected, numberAt(place)); !bytes.Equal(event.Payload, expected) {
			return nil, fmt.Errorf("got %.60q in place of %.60q", event.Payload, expected)
		}
	}
}
