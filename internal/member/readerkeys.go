package member

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// keyLife is how long past its epoch a subscription holds a key that no feed
	// needs, in case the record of another feed is still on its way.
	keyLife          = 5 * time.Minute
	keySweepInterval = keyLife / 10
	// maxPastEpochs is how many old epochs a subscription reads at once. Later
	// ones get their keys as those are finished.
	maxPastEpochs = 16
	// epochsPerRequest keeps one member from holding up the key server's workers.
	epochsPerRequest = 4
)

// ReaderKeys are a subscription's keys for one epoch.
type ReaderKeys struct {
	*wire.ReaderKeys
	// Space is that of the schema in the epoch.
	Space *credentials.Space
	// Reader opens events. Parsing the keys is slow and many are never used, so the
	// first call does that.
	Reader func() (*feed.Reader, error)
}

// AddKeys takes the keys that the key server has issued for the present or coming
// epochs. It is safe for concurrent use. A running subscription uses them from the
// next Member.Renewed on.
func (s *Subscription) AddKeys(space *credentials.Space, issued []*wire.ReaderKeys) {
	s.Keys.Extend(s.prepare(space, issued))
}

func (s *Subscription) prepare(latest *credentials.Space, issued []*wire.ReaderKeys) []*ReaderKeys {
	prepared := make([]*ReaderKeys, len(issued))
	for i, raw := range issued {
		space := latest.At(raw.GetEpoch().GetGeneration())
		reader := sync.OnceValues(func() (*feed.Reader, error) { return s.options.NewReader(space, raw) })
		prepared[i] = &ReaderKeys{ReaderKeys: raw, Space: space, Reader: reader}
	}
	return prepared
}

// NarrowedTo returns what the member's grants leave of the filter at present, or
// nothing if they cover it. It is safe for concurrent use.
func (s *Subscription) NarrowedTo(schedule Schedule, now time.Time) string {
	slot := schedule.Epoch(now).Slot
	for _, keys := range slices.Backward(s.Keys.All()) {
		if keys.GetEpoch().GetSlot() <= slot {
			return keys.GetNarrowedTo()
		}
	}
	return ""
}

// Renewed moves a running subscription to the seats that its keys name, after
// AddKeys. An error means that it cannot go on.
func (m *Member) Renewed(s *Subscription, space *credentials.Space, schedule Schedule) error {
	s.space = space
	m.dropFinishedKeys(s, schedule)
	return m.updateSeats(s)
}

// NeededEpochs returns the next few past epochs whose keys the driver should fetch
// for a subscription, oldest first. Pass the answer to AddPastKeys, and call again
// until there are none.
func (m *Member) NeededEpochs(s *Subscription, schedule Schedule) (epochs []credentials.Epoch) {
	// Epochs beyond the keys that are held are left to renewal.
	horizon := s.Keys.Horizon()
	maps.DeleteFunc(s.needed, func(e credentials.Epoch, _ bool) bool { return s.Keys.Get(e) != nil || horizon.Before(e) })

	// Only the oldest epochs with something left to read get keys, so that a long
	// catch-up takes bounded memory. Recent ones always do, or live events would wait.
	open := m.seats.epochsOf(s).Reading
	maps.Copy(open, s.needed)
	recent := schedule.Calendar.Slot(m.now.Add(-keyLife))
	for rank, e := range slices.SortedFunc(maps.Keys(open), credentials.Epoch.Compare) {
		if s.needed[e] && len(epochs) < epochsPerRequest && (rank < maxPastEpochs || e.Slot >= recent) {
			epochs = append(epochs, e)
			delete(s.needed, e)
		}
	}
	if len(epochs) == 0 {
		clear(s.needed) // The router asks again for those that had to wait.
	}
	return epochs
}

// PastKeys are the key server's answer for the epochs from NeededEpochs.
type PastKeys struct {
	Asked  []credentials.Epoch
	Issued []*wire.ReaderKeys
}

// AddPastKeys lets a subscription read earlier epochs. An error means that it
// cannot go on.
func (m *Member) AddPastKeys(s *Subscription, space *credentials.Space, schedule Schedule, past PastKeys) error {
	// The key server leaves out both the epochs in which the member had no grant and
	// those that are too old. The first get empty keys, so that they are passed over.
	// The second get none, so that the router reports their feeds as gaps.
	tooOld := m.now.Add(-space.Type.Retain - feed.RecordMargin/2)
	keys := slices.Clone(past.Issued)
	for _, e := range past.Asked {
		issued := slices.ContainsFunc(past.Issued, func(k *wire.ReaderKeys) bool { return epochOf(k) == e })
		if !issued && schedule.Calendar.End(e.Slot).After(tooOld) {
			keys = append(keys, &wire.ReaderKeys{Epoch: e.Wire()})
		}
	}
	s.space = space
	m.dropFinishedKeys(s, schedule)
	prepared := s.prepare(space, keys)
	m.rewindUnlessSuited(s, prepared)
	s.Keys.Add(prepared...)
	return m.updateSeats(s)
}

// sweepKeys frees the keys, and with them the seats, that subscriptions are done with.
func (m *Member) sweepKeys(schedule Schedule) {
	for _, s := range m.subscriptions {
		if m.dropFinishedKeys(s, schedule) {
			_ = m.updateSeats(s) // Fewer keys need no more seats, so this cannot be refused.
		}
	}
}

// dropFinishedKeys spares the latest keys however old they are, so that the
// subscription stays in its seats while the key server is down.
func (m *Member) dropFinishedKeys(s *Subscription, schedule Schedule) (dropped bool) {
	latest, use := s.Keys.Horizon(), m.seats.epochsOf(s)
	return s.Keys.drop(func(e credentials.Epoch) bool {
		over := m.now.Sub(schedule.Expiry(e)) > keyLife || schedule.Outdated(e)
		return over && !use.Reading[e] && !use.Holed[e] && e != latest
	})
}
