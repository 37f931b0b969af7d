package httpapi

import (
	"fmt"
	"sync"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
)

// These bound the requests that publish, subscribe or hold a lease: of all clients, of all tokens together, and of one
// token. So tokens cannot keep the owner out, nor one token the others.
const (
	maxClients         = 4096
	maxAllTokenClients = 3072
	maxTokenClients    = 1024
)

// clients counts the requests that a closing node waits for. Its methods take the name of a request's token, which is
// empty for the owner.
type clients struct {
	mu       sync.Mutex
	all      int
	byToken  map[string]int
	draining bool
	// drained is closed once draining has left no client. None is let in after.
	drained chan struct{}
}

func newClients() *clients { return &clients{byToken: map[string]int{}, drained: make(chan struct{})} }

func (c *clients) enter(token string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.draining && c.all == 0:
		return api.ErrStopped
	case c.all == maxClients:
		return fmt.Errorf("the node has %d clients, which is the limit", maxClients)
	case token == "":
	case c.byToken[token] == maxTokenClients:
		return errkind.With(errkind.ErrLimit, fmt.Errorf("the token has %d requests open, which is the limit; end some", maxTokenClients))
	case c.all-c.byToken[""] == maxAllTokenClients:
		return errkind.With(errkind.ErrLimit,
			fmt.Errorf("tokens have %d requests open at this node, which is the limit; try again later", maxAllTokenClients))
	}
	c.all++
	c.byToken[token]++
	return nil
}

func (c *clients) leave(token string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.all--
	if c.byToken[token]--; c.byToken[token] == 0 {
		delete(c.byToken, token)
	}
	if c.draining && c.all == 0 {
		close(c.drained)
	}
}

// drain returns a channel that is closed once no client is left.
func (c *clients) drain() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.draining && c.all == 0 {
		close(c.drained)
	}
	c.draining = true
	return c.drained
}
