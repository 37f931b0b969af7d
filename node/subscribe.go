package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// A Subscription receives the events that match one filter.
type Subscription struct {
	node   *Node
	id     member.SubscriptionID
	typ    string
	source string
	filter *filter.Expr
	// publishers is the requirement on them, if any, in its standard spelling.
	publishers string
	onWait     func(what string)
	// relay marks the holder of a relay's seats, which has no filter and no user.
	relay   bool
	options member.Options
	// cursor is nil unless the subscription is durable.
	cursor *cursor
	// trial is nil unless the subscription is the doctor's.
	trial *trial

	// live ends with the subscription, and its cause says why.
	live   context.Context
	cancel context.CancelCauseFunc
	ended  func() error

	received, opened, filteredOut atomic.Uint64
	delivered, withheld, gaps     atomic.Uint64
	inbox                         inbox
	// loops counts those over Events that are running.
	loops atomic.Int32

	mu   sync.Mutex
	keys map[credentials.Epoch]*epochKeys
	// needed has the past epochs whose keys are still to be fetched.
	needed map[credentials.Epoch]bool
	needy  chan struct{}
}

// Subscribe starts to receive the events of a type that match a filter; the
// empty filter matches all. It returns once the subscription is ready: each
// event published after that arrives once, or is reported as a gap. ctx limits
// only that wait.
//
// A filter partly outside the member's grants is narrowed; see NarrowedTo. One
// wholly outside gives ErrDenied, and one that cannot be parsed ErrInvalid.
func (n *Node) Subscribe(ctx context.Context, typ, filterText string, options ...SubscribeOption) (*Subscription, error) {
	var chosen subscribeOptions
	for _, option := range options {
		option(&chosen)
	}
	var expr *filter.Expr
	err := n.underSchema(ctx, typ, func(space *credentials.Space) (err error) {
		if expr, err = filter.Parse(space.Type, filterText); err != nil {
			return invalidf("bad filter: %w", err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	since, err := checkSince(chosen.since)
	if err != nil {
		return nil, err
	}
	s := n.newSubscription(typ)
	s.source, s.filter = filterText, expr
	if s.trial = chosen.trial; s.trial != nil {
		s.filter = s.trial.exact
	}
	s.options, s.onWait = member.Options{Ordered: chosen.ordered, Since: since, Attributes: n.attributesIn}, chosen.onWait
	if len(chosen.publishers) > 0 {
		publishers, err := allOf("publishers", chosen.publishers, requirement.Parse)
		if err != nil {
			return nil, err
		}
		s.publishers, s.options.From = publishers.String(), publishers.Matches
	}
	n.resumeAttributeKeys()
	if chosen.durable != nil {
		fresh := store.Cursor{Type: typ, Filter: expr.String(), Publishers: s.publishers, Since: since}
		if s.cursor, err = n.openCursor(ctx, *chosen.durable, fresh, chosen.acknowledged); err != nil {
			return nil, err
		}
		s.options.Durable, s.options.Since = true, s.cursor.state.Since
	}
	if err := s.start(ctx, chosen); err != nil {
		s.end(ErrClosed)
		return nil, err
	}
	return s, nil
}

func (n *Node) newSubscription(typ string) *Subscription {
	s := &Subscription{node: n, typ: typ, keys: map[credentials.Epoch]*epochKeys{}, inbox: newInbox()}
	s.needed, s.needy = map[credentials.Epoch]bool{}, make(chan struct{}, 1)
	s.live, s.cancel = context.WithCancelCause(context.Background())
	s.ended = sync.OnceValue(s.release)
	return s
}

func (s *Subscription) start(ctx context.Context, options subscribeOptions) error {
	n := s.node
	ctx, cancel := n.whileOpen(ctx)
	defer cancel()
	w := n.startWait(options.onWait)
	defer w.end()
	if err := n.askKeyServer(ctx, w, s.fetchKeys, s.useSavedKeys); err != nil {
		return err
	}
	if s.cursor != nil {
		s.options.Resume = s.cursor.resume(seatsOf(s.heldKeys()))
	}
	err := ErrClosed
	n.step(func() {
		if n.open.Err() != nil {
			return
		}
		n.lastID++
		s.id, n.subscriptions[n.lastID] = n.lastID, s
		if err = s.takeSeats(); err != nil {
			return
		}
		n.tasks.Go(func() { n.keepRenewing(s.live, s.latestEpoch, s.renew) })
		n.tasks.Go(func() { s.keepCatchingUp(options.onWait) })
		if s.cursor != nil {
			n.tasks.Go(func() { s.cursor.keepSaving(s.live) })
		}
	})
	if err != nil {
		return err
	}
	what := "a place in the trees of " + s.typ
	w.set(what)
	if err := n.await(ctx, func() bool { return s.live.Err() != nil || n.core.Ready(s.id) }); err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	if s.cursor == nil || s.live.Err() != nil {
		return context.Cause(s.live)
	}
	return s.cursor.begin(s.inbox.standing())
}

func (s *Subscription) takeSeats() error {
	held := s.heldKeys()
	if err := s.node.core.Subscribe(s.id, s.node.space(s.typ), held, s.options); err != nil {
		return invalidf("%w", err)
	}
	if s.cursor != nil {
		s.cursor.setSeats(seatsOf(held))
	}
	return nil
}

func seatsOf(epochs []*wire.ReaderKeys) (seats []credentials.Credential) {
	for _, keys := range epochs {
		for _, key := range keys.GetSeats() {
			if seat := (credentials.Credential{Dimension: int(key.GetDimension()), Path: string(key.GetPath())}); !slices.Contains(seats, seat) {
				seats = append(seats, seat)
			}
		}
	}
	return seats
}

// Close ends the subscription. Its seats hand their children over in the
// background. It fails only if a durable cursor cannot be saved.
func (s *Subscription) Close() error {
	s.cancel(errUnsubscribed)
	return s.ended()
}

// errUnsubscribed ends a subscription whose user needs no telling.
var errUnsubscribed = errors.New("unsubscribed")

func (s *Subscription) end(cause error) {
	s.cancel(cause)
	_ = s.ended() // It is logged, and Close returns it.
}

func (s *Subscription) release() error {
	s.node.step(func() {
		s.node.core.Unsubscribe(s.id)
		s.node.meters.countEnded(s.node.subscriptions[s.id])
		delete(s.node.subscriptions, s.id)
	})
	if s.cursor == nil {
		return nil
	}
	return s.cursor.close()
}

func sortedValues[K cmp.Ordered, V any](m map[K]V) []V {
	values := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}
