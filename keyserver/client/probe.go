package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Probe is how one server answered a call.
type Probe struct {
	Addr string
	// Listed is set if the network names it as a key server. Others come from the
	// invite or are bootstrap peers.
	Listed bool
	// Err is nil if it showed itself a key server whose clock agrees.
	Err error
	// Took is how long it took to greet, and Ahead by how much this machine's
	// clock leads its own. Both are set if Err is nil or wraps ErrClock.
	Took, Ahead time.Duration
}

// Probe greets every server at once, and asks them nothing.
func (c *Client) Probe(ctx context.Context) []Probe {
	list := c.servers.Load()
	probes := make([]Probe, len(list.servers))
	var calls sync.WaitGroup
	for i, s := range list.servers {
		calls.Go(func() { probes[i] = c.probe(ctx, list, s) })
	}
	calls.Wait()
	return probes
}

func (c *Client) probe(ctx context.Context, list *serverList, s *server) Probe {
	transport, id := peer.SplitAddr(s.addrs[0])
	p := Probe{Addr: transport.String(), Listed: slices.Contains(list.listed, id)}
	asked := c.clock.Now()
	stream, err := c.open(ctx, s, wire.KeysProtocol)
	if err != nil {
		p.Err = unreachable(err)
		return p
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	_, p.Err = c.readGreeting(s, stream, asked)
	p.Took, p.Ahead = c.clock.Since(asked), time.Duration(s.clockAhead.Load())
	if errors.Is(p.Err, ErrUnreachable) && ctx.Err() != nil {
		p.Err = unreachable(fmt.Errorf("%s gave no answer in %s", p.Addr, p.Took.Round(time.Second)))
	}
	return p
}
