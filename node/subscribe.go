package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/peer"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// keyLife is how long past its epoch a key is kept, for events still in a log.
const keyLife = 5 * time.Minute

// A SubscribeOption adjusts one subscription.
type SubscribeOption func(*subscribeOptions)

type subscribeOptions struct{ onWait func(what string) }

// OnWait has Subscribe tell f, and not the log, what it is waiting for once that
// has taken a second. f runs on another goroutine and must not block.
func OnWait(f func(what string)) SubscribeOption {
	return func(o *subscribeOptions) { o.onWait = f }
}

// A Subscription receives the events that match one filter.
type Subscription struct {
	node   *Node
	id     peer.SubscriptionID
	space  *credentials.Space
	source string
	filter *filter.Expr
	// relay marks the holder of a relay's seats, which has no filter and no user.
	relay   bool
	options peer.Options

	// live ends with the subscription, and its cause says why.
	live   context.Context
	cancel context.CancelCauseFunc

	delivered, gaps atomic.Uint64
	inbox           inbox

	mu   sync.Mutex
	keys map[uint64]*epochKeys
}

// epochKeys are a subscription's keys for one epoch. Their points are parsed
// when the first event needs them.
type epochKeys struct {
	raw    *wire.ReaderKeys
	reader func() (*feed.Reader, error)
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
	space, err := n.membership.Load().space(typ)
	if err != nil {
		return nil, err
	}
	expr, err := filter.Parse(space.Type, filterText)
	if err != nil {
		return nil, invalidf("bad filter: %w", err)
	}
	s := n.newSubscription(space)
	s.source, s.filter = filterText, expr
	if err := s.start(ctx, chosen); err != nil {
		s.end(ErrClosed)
		return nil, err
	}
	return s, nil
}

func (n *Node) newSubscription(space *credentials.Space) *Subscription {
	s := &Subscription{node: n, space: space, keys: map[uint64]*epochKeys{}, inbox: newInbox()}
	s.live, s.cancel = context.WithCancelCause(context.Background())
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
	err := ErrClosed
	n.step(func() {
		if n.open.Err() != nil {
			return
		}
		n.lastID++
		s.id, n.subscriptions[n.lastID] = n.lastID, s
		if err = s.takeSeats(); err == nil {
			n.tasks.Go(func() { n.keepRenewing(s.live, s.lastSlot, s.renew) })
		}
	})
	if err != nil {
		return err
	}
	what := "a place in the trees of " + s.space.Type.Name
	w.set(what)
	if err := n.await(ctx, func() bool { return s.live.Err() != nil || n.core.Ready(s.id) }); err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	return context.Cause(s.live)
}

// fetchKeys asks for the epochs that the subscription needs and lacks.
func (s *Subscription) fetchKeys(ctx context.Context) error {
	n, typ, last := s.node, s.space.Type.Name, s.lastSlot()
	slots := slices.DeleteFunc(slotsNow(n.membership.Load().calendar), func(slot uint64) bool { return slot <= last })
	keys, err := s.requestKeys(ctx, slots)
	if err != nil {
		return err
	}
	// The grant may be newer than the statement that others will ask to see.
	if !slices.Contains(n.membership.Load().member.SeatTypes, typ) {
		if err := n.fetchMembership(ctx, nil, nil); err != nil {
			return err
		}
	}
	s.addKeys(keys)
	held := s.heldKeys()
	n.saveKeys(&wire.KeyResponse{Readers: held[max(0, len(held)-2):]}, s.purpose()...)
	return nil
}

func (s *Subscription) requestKeys(ctx context.Context, slots []uint64) ([]*wire.ReaderKeys, error) {
	if s.relay {
		return s.node.keys.Relay(ctx, s.space.Type.Name, slots)
	}
	return s.node.keys.Reader(ctx, s.space.Type.Name, s.source, uint32(s.node.split), slots)
}

// purpose names the saved keys. Those of another split would show parents
// other seats than the user asked for.
func (s *Subscription) purpose() []string {
	if s.relay {
		return []string{"relay", s.space.Type.Name}
	}
	return []string{"read", s.space.Type.Name, s.source, strconv.Itoa(s.node.split)}
}

func (s *Subscription) useSavedKeys() bool {
	s.addKeys(s.node.savedKeys(s.purpose()...).GetReaders())
	return s.lastSlot() >= s.node.membership.Load().calendar.Slot(time.Now())
}

func (s *Subscription) renew(ctx context.Context) error {
	err := s.fetchKeys(ctx)
	if err == nil {
		s.node.step(func() {
			if s.live.Err() == nil {
				err = s.takeSeats()
			}
		})
	}
	if errors.Is(err, ErrDenied) || errors.Is(err, ErrInvalid) {
		s.end(err)
	}
	return err
}

func (s *Subscription) takeSeats() error {
	if err := s.node.core.Subscribe(s.id, s.space, s.heldKeys(), s.options); err != nil {
		return invalidf("%w", err)
	}
	return nil
}

func (s *Subscription) addKeys(keys []*wire.ReaderKeys) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, raw := range keys {
		s.keys[raw.GetEpoch().GetSlot()] = &epochKeys{raw: raw, reader: sync.OnceValues(func() (*feed.Reader, error) {
			return feed.NewReader(s.space, raw, s.node.secrets)
		})}
	}
	oldest := s.node.membership.Load().calendar.Slot(time.Now().Add(-keyLife))
	maps.DeleteFunc(s.keys, func(slot uint64, _ *epochKeys) bool { return slot < oldest })
}

// heldKeys returns the keys of each epoch, oldest first.
func (s *Subscription) heldKeys() (held []*wire.ReaderKeys) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, keys := range sortedValues(s.keys) {
		held = append(held, keys.raw)
	}
	return held
}

func (s *Subscription) lastSlot() uint64 {
	held := s.heldKeys()
	if len(held) == 0 {
		return 0
	}
	return held[len(held)-1].GetEpoch().GetSlot()
}

func (s *Subscription) keysFor(slot uint64) *epochKeys {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keys[slot]
}

// NarrowedTo returns what is left of a filter that reaches outside the member's
// grants, in the filter language. It is empty if the grants cover the filter.
func (s *Subscription) NarrowedTo() string {
	if keys := s.keysFor(s.node.membership.Load().calendar.Slot(time.Now())); keys != nil {
		return keys.raw.GetNarrowedTo()
	}
	return ""
}

// Close ends the subscription. Its seats hand their children over in the background.
func (s *Subscription) Close() error {
	s.end(errUnsubscribed)
	return nil
}

// errUnsubscribed ends a subscription whose user needs no telling.
var errUnsubscribed = errors.New("unsubscribed")

func (s *Subscription) end(cause error) {
	s.cancel(cause)
	s.node.step(func() {
		s.node.core.Unsubscribe(s.id)
		delete(s.node.subscriptions, s.id)
	})
}

func sortedValues[K cmp.Ordered, V any](m map[K]V) []V {
	values := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}
