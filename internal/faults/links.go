package faults

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

const (
	// maxChannels bounds the neighbours whose state is remembered. Past it, the one that has
	// been idle longest starts afresh.
	maxChannels = 4096
	// maxOrder bounds a line that Obey reads.
	maxOrder = 1 << 20
)

// Conditions are what one node's links suffer.
type Conditions struct {
	Loss Loss
	// Island lists the peers on one side of a partition, and OnIsland says whether
	// this node is among them. No frame crosses to the other side.
	Island   []peer.ID
	OnIsland bool
}

// Links gives each of a node's neighbours a channel of its own. The zero value
// loses nothing. It is safe for concurrent use.
type Links struct {
	mu         sync.Mutex
	conditions Conditions
	channels   *simplelru.LRU[peer.ID, *Channel]
}

// Set changes the conditions.
func (l *Links) Set(c Conditions) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conditions = c
	l.channels, _ = simplelru.NewLRU[peer.ID, *Channel](maxChannels, nil) // It fails only for a size below 1.
}

// Lost is a Filter.
func (l *Links) Lost(to peer.ID, _ feed.Message) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Contains(l.conditions.Island, to) != l.conditions.OnIsland {
		return true
	}
	if l.conditions.Loss.Rate == 0 {
		return false
	}
	channel, ok := l.channels.Get(to)
	if !ok {
		channel = l.conditions.Loss.NewChannel(rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())))
		l.channels.Add(to, channel)
	}
	return channel.Drop()
}

// Order writes conditions for a node in another process to Obey.
func Order(w io.Writer, c Conditions) error { return json.NewEncoder(w).Encode(c) }

// Obey sets the conditions that r brings, until it ends.
func (l *Links) Obey(r io.Reader) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxOrder)
	for lines.Scan() {
		var c Conditions
		err := json.Unmarshal(lines.Bytes(), &c)
		if err == nil {
			err = c.Loss.Check()
		}
		if err != nil {
			return fmt.Errorf("reading faults: %w", err)
		}
		l.Set(c)
	}
	return lines.Err()
}
