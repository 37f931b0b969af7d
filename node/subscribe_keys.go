package node

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// epochKeys are a subscription's keys for one epoch. Their points are parsed
// when the first event needs them.
type epochKeys struct {
	raw *wire.ReaderKeys
	// space is that of the schema in the epoch.
	space  *credentials.Space
	reader func() (*feed.Reader, error)
}

// fetchKeys asks for the next epochs that the subscription lacks.
func (s *Subscription) fetchKeys(ctx context.Context) error {
	n := s.node
	keys, err := inGeneration(n, func() ([]*wire.ReaderKeys, error) { return s.requestKeys(ctx, n.lacking(s.latestEpoch())) })
	if err != nil {
		return err
	}
	// The grant may be newer than the statement that others will ask to see.
	if !slices.Contains(n.membership.Load().member.SeatTypes, s.typ) {
		if err := n.refreshMembership(ctx); err != nil {
			return err
		}
	}
	s.addKeys(keys)
	now := n.epoch(s.node.env.Clock.Now())
	ahead := slices.DeleteFunc(s.heldKeys(), func(keys *wire.ReaderKeys) bool { return credentials.EpochFrom(keys.GetEpoch()).Before(now) })
	if s.trial == nil {
		n.saveKeys(&wire.KeyResponse{Readers: ahead}, s.purpose()...)
	}
	return nil
}

func (s *Subscription) requestKeys(ctx context.Context, epochs []credentials.Epoch) (keys []*wire.ReaderKeys, err error) {
	if s.relay {
		keys, err = s.node.keys.Relay(ctx, s.typ, epochs)
	} else {
		keys, err = s.node.keys.Reader(ctx, s.typ, s.keyFilter(), uint32(s.node.split), epochs)
	}
	if err != nil {
		return nil, err
	}
	return keys, s.node.followSchema(ctx)
}

// keyFilter returns the filter as keys are asked for and saved under it. One with a backslash is put in its standard
// spelling, because the first release, whose keys may be saved here, read escapes such as \n as two characters.
func (s *Subscription) keyFilter() string {
	if strings.Contains(s.source, `\`) {
		return s.filter.String()
	}
	return s.source
}

// purpose names the saved keys. Those of another split would show parents
// other seats than the user asked for.
func (s *Subscription) purpose() []string {
	if s.relay {
		return []string{"relay", s.typ}
	}
	return []string{"read", s.typ, s.keyFilter(), strconv.Itoa(s.node.split)}
}

func (s *Subscription) useSavedKeys() bool {
	saved, now := s.node.savedKeys(s.purpose()...).GetReaders(), s.node.epoch(s.node.env.Clock.Now())
	usable := slices.ContainsFunc(saved, func(keys *wire.ReaderKeys) bool { return credentials.EpochFrom(keys.GetEpoch()) == now })
	if usable {
		s.addKeys(saved)
	}
	return usable
}

func (s *Subscription) renew(ctx context.Context) error {
	before := s.NarrowedTo()
	err := s.fetchKeys(ctx)
	if err == nil {
		s.node.step(func() {
			if s.live.Err() == nil {
				s.dropFinishedKeys()
				err = s.takeSeats()
			}
		})
	}
	if errors.Is(err, ErrDenied) || errors.Is(err, ErrInvalid) {
		s.end(err)
	}
	if after := s.NarrowedTo(); after != before && after != "" {
		s.node.log.Warn("the member's grants have changed, and a filter is narrowed", "type", s.typ, "to", after)
	}
	return err
}

func (s *Subscription) addKeys(keys []*wire.ReaderKeys) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, raw := range keys {
		space := s.node.space(s.typ).At(raw.GetEpoch().GetGeneration())
		s.keys[credentials.EpochFrom(raw.GetEpoch())] = &epochKeys{raw: raw, space: space, reader: sync.OnceValues(func() (*feed.Reader, error) {
			reader, err := feed.NewReader(space, raw, s.node.secrets)
			if err == nil {
				reader.Unwrap = s.unwrap
			}
			return reader, err
		})}
	}
}

// heldKeys returns the keys of each epoch, oldest first.
func (s *Subscription) heldKeys() (held []*wire.ReaderKeys) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, epoch := range slices.SortedFunc(maps.Keys(s.keys), credentials.Epoch.Compare) {
		held = append(held, s.keys[epoch].raw)
	}
	return held
}

func (s *Subscription) latestEpoch() credentials.Epoch {
	held := s.heldKeys()
	if len(held) == 0 {
		return credentials.Epoch{}
	}
	return credentials.EpochFrom(held[len(held)-1].GetEpoch())
}

func (s *Subscription) keysFor(epoch credentials.Epoch) *epochKeys {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keys[epoch]
}

// NarrowedTo returns what is left of a filter that reaches outside the member's
// grants, in the filter language. It is empty if the grants cover the filter.
func (s *Subscription) NarrowedTo() string {
	slot := s.node.epoch(s.node.env.Clock.Now()).Slot
	for _, keys := range slices.Backward(s.heldKeys()) {
		if keys.GetEpoch().GetSlot() <= slot {
			return keys.GetNarrowedTo()
		}
	}
	return ""
}
