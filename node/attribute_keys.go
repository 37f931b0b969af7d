package node

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/abe"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// attributeKeys are what a node needs for publishers' requirements. They are
// costly to issue, so it asks for none until it meets a requirement.
type attributeKeys struct {
	public atomic.Pointer[abe.Public]
	// turn is held while a key is fetched, so that none is asked for twice.
	turn chan struct{}
	// renewing is set once keys are fetched ahead, and ahead is how far they are.
	renewing atomic.Bool
	ahead    atomic.Pointer[credentials.Epoch]

	loaded sync.Once
	mu     sync.Mutex
	held   map[credentials.Epoch]*wire.AttributeKey
}

// attributePublic returns the key that seals under a requirement.
func (n *Node) attributePublic(ctx context.Context) (*abe.Public, error) {
	const purpose = "attribute public"
	if public := n.attributes.public.Load(); public != nil {
		return public, nil
	}
	encoded := n.savedKeys(purpose).GetAttributePublic()
	if len(encoded) == 0 {
		ctx, cancel := n.whileOpen(ctx)
		defer cancel()
		w := n.startWait(nil)
		defer w.end()
		err := n.askKeyServerFor(ctx, w, "the key server, for the key that enforces requirements", func(ctx context.Context) (err error) {
			encoded, err = n.keys.AttributePublic(ctx)
			return err
		}, func() bool { return false })
		if err != nil {
			return nil, err
		}
		n.saveKeys(&wire.KeyResponse{AttributePublic: encoded}, purpose)
	}
	public, err := abe.ParsePublic(encoded)
	n.attributes.public.Store(public)
	return public, err
}

// resumeAttributeKeys goes on fetching ahead if an earlier run did.
func (n *Node) resumeAttributeKeys() {
	n.attributes.loaded.Do(func() {
		saved := n.savedKeys("attributes").GetAttributeKeys()
		for _, key := range saved {
			n.holdAttributeKey(key)
		}
		if len(saved) > 0 {
			n.keepAttributeKeys()
		}
	})
}

// keepAttributeKeys starts to fetch keys ahead, unless that is under way.
func (n *Node) keepAttributeKeys() {
	if n.attributes.renewing.CompareAndSwap(false, true) {
		n.background(func() { n.keepRenewing(n.active, n.attributes.latest, n.renewAttributeKeys) })
	}
}

// background runs f as one of the node's tasks, unless it is closing.
func (n *Node) background(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.open.Err() == nil {
		n.tasks.Go(f)
	}
}

func (a *attributeKeys) latest() credentials.Epoch {
	if ahead := a.ahead.Load(); ahead != nil {
		return *ahead
	}
	return credentials.Epoch{}
}

func (n *Node) renewAttributeKeys(ctx context.Context) error {
	for _, epoch := range n.lacking(n.attributes.latest()) {
		if epoch.Before(n.epoch(n.env.Clock.Now())) {
			continue
		}
		if key, err := n.attributeKey(ctx, epoch); key == nil {
			return err
		}
		n.attributes.ahead.Store(&epoch)
	}
	return nil
}

func (a *attributeKeys) of(epoch credentials.Epoch) *wire.AttributeKey {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.held[epoch]
}

// attributeKey returns the member's key for an epoch, or nil if none is issued.
// If it is not held, the key server is asked once.
func (n *Node) attributeKey(ctx context.Context, epoch credentials.Epoch) (*wire.AttributeKey, error) {
	a := &n.attributes
	if key := a.of(epoch); key != nil {
		return key, nil
	}
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if key := a.of(epoch); key != nil {
		return key, nil
	}
	key, err := n.keys.AttributeKey(ctx, epoch)
	if key != nil {
		n.saveKeys(&wire.KeyResponse{AttributeKeys: n.holdAttributeKey(key)}, "attributes")
	}
	return key, err
}

// holdAttributeKey adds a key, and returns all that are held. Of those that are
// no longer in force, the earliest make room.
func (n *Node) holdAttributeKey(key *wire.AttributeKey) []*wire.AttributeKey {
	a, now := &n.attributes, n.epoch(n.env.Clock.Now())
	a.mu.Lock()
	defer a.mu.Unlock()
	// A voided generation's keys for slots that it never reached would crowd out the rest.
	maps.DeleteFunc(a.held, func(e credentials.Epoch, _ *wire.AttributeKey) bool {
		return n.lasts(e).Before(n.membership.Load().calendar.Start(e.Slot))
	})
	past := slices.DeleteFunc(slices.SortedFunc(maps.Keys(a.held), credentials.Epoch.Compare), func(e credentials.Epoch) bool { return !e.Before(now) })
	for _, epoch := range past[:max(0, len(past)-maxPastEpochs)] {
		delete(a.held, epoch)
	}
	a.held[credentials.EpochFrom(key.GetEpoch())] = key
	return slices.Collect(maps.Values(a.held))
}
