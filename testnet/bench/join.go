package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
)

// joining times the last subscriptions of a network of 64 nodes, each to a random
// range, and then the first event of the publisher's feed that each gets.
func joining(ctx context.Context, dir string) (figures, error) {
	const subscribers, timed = 63, 16
	net, err := startNetwork(ctx, dir)
	if err != nil {
		return nil, err
	}
	nodes := make([]*node.Node, 1+subscribers)
	for i := range nodes {
		nodes[i], err = net.add(ctx, "numbers")
		if err != nil {
			return nil, err
		}
	}
	random, events := rand.New(rand.NewPCG(1, 2)), shape{values: valueRange}
	var ready, first []float64
	for i, n := range nodes[1:] {
		from := random.IntN(valueRange)
		began := time.Now()
		sub, err := n.Subscribe(ctx, "numbers", fmt.Sprintf("a between %d and %d", from, from+random.IntN(64)))
		if err != nil {
			return nil, err
		}
		ready = append(ready, micros(time.Since(began))/1000)
		if err := exchange(ctx, nodes[0], sub, events.event(nil, i*valueRange+from)); err != nil {
			return nil, err
		}
		first = append(first, micros(time.Since(began))/1000)
	}
	return figures{untilReady: median(ready[subscribers-timed:]), untilEvent: median(first[subscribers-timed:])}, nil
}
