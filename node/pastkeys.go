package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// keyLife is how long past its epoch a key is kept although no feed needs it.
	keyLife = 5 * time.Minute
	// maxPastEpochs is how many old epochs a subscription reads at once. Later
	// ones get their keys as those are finished.
	maxPastEpochs = 16
	// epochsPerRequest keeps one member from holding up the key server's workers.
	epochsPerRequest = 4
)

// needKeys notes that a feed waits for the keys of an epoch. The core says so
// again for as long as it does.
func (s *Subscription) needKeys(epoch credentials.Epoch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.needed[epoch] = true
	signal(s.needy)
}

// keepCatchingUp fetches the keys of past epochs until the subscription ends.
func (s *Subscription) keepCatchingUp(onWait func(string)) {
	for {
		select {
		case <-s.needy:
		case <-time.After(keyLife / 10):
			s.node.step(func() {
				if s.live.Err() == nil && s.dropFinishedKeys() {
					_ = s.takeSeats() // Fewer keys need no more seats.
				}
			})
		case <-s.live.Done():
			return
		}
		for epochs := s.nextNeeded(); len(epochs) > 0; epochs = s.nextNeeded() {
			err := s.fetchPastKeys(epochs, onWait)
			if errors.Is(err, ErrDenied) || errors.Is(err, ErrInvalid) {
				s.end(err)
			}
			if s.live.Err() != nil {
				return
			}
			if err != nil {
				s.node.log.Warn("cannot fetch the keys of past epochs", "error", err)
				s.node.env.Clock.Sleep(s.live, lastRetry)
			}
		}
	}
}

// nextNeeded takes the oldest few of the needed epochs for which there is room.
func (s *Subscription) nextNeeded() (epochs []credentials.Epoch) {
	var unfinished map[credentials.Epoch]bool
	s.node.step(func() { unfinished = s.node.core.Unfinished(s.id) })
	last, recent := s.latestEpoch(), s.oldestKeptSlot()

	s.mu.Lock()
	defer s.mu.Unlock()
	// Renewal fetches what lies ahead of the keys that are held.
	maps.DeleteFunc(s.needed, func(e credentials.Epoch, _ bool) bool { return s.keys[e] != nil || last.Before(e) })
	all := maps.Clone(s.needed)
	maps.Copy(all, unfinished)
	for rank, e := range slices.SortedFunc(maps.Keys(all), credentials.Epoch.Compare) {
		if s.needed[e] && len(epochs) < epochsPerRequest && (rank < maxPastEpochs || e.Slot >= recent) {
			epochs = append(epochs, e)
			delete(s.needed, e)
		}
	}
	if len(epochs) == 0 {
		clear(s.needed)
	}
	return epochs
}

func (s *Subscription) oldestKeptSlot() uint64 {
	return s.node.membership.Load().calendar.Slot(s.node.env.Clock.Now().Add(-keyLife))
}

func (s *Subscription) fetchPastKeys(epochs []credentials.Epoch, onWait func(string)) error {
	n, calendar := s.node, s.node.membership.Load().calendar
	w := n.startWait(onWait)
	defer w.end()
	var keys []*wire.ReaderKeys
	what := fmt.Sprintf("the key server, to read %s from %s on", s.typ, calendar.Start(epochs[0].Slot).Format(time.RFC3339))
	err := n.askKeyServerFor(s.live, w, what, func(ctx context.Context) (err error) {
		keys, err = s.requestKeys(ctx, epochs)
		return err
	}, func() bool { return false })
	if err != nil {
		return err
	}

	// The key server leaves out both what was never granted and what is too old.
	// The first is passed over; the second is left for the router to report.
	tooOld := s.node.env.Clock.Now().Add(-s.node.retention(s.typ) - dissemination.RecordMargin/2)
	for _, e := range epochs {
		issued := slices.ContainsFunc(keys, func(k *wire.ReaderKeys) bool { return credentials.EpochFrom(k.GetEpoch()) == e })
		if !issued && calendar.End(e.Slot).After(tooOld) {
			keys = append(keys, &wire.ReaderKeys{Epoch: e.Wire()})
		}
	}
	n.step(func() {
		if s.live.Err() != nil {
			return
		}
		s.dropFinishedKeys()
		s.addKeys(keys)
		err = s.takeSeats()
	})
	return err
}

// dropFinishedKeys runs under the node's lock, before takeSeats. It keeps the
// latest, so that the subscription keeps its seats while the key server is down.
func (s *Subscription) dropFinishedKeys() (dropped bool) {
	n, latest := s.node, s.latestEpoch()
	unfinished, calendar := n.core.Unfinished(s.id), n.membership.Load().calendar
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.keys)
	maps.DeleteFunc(s.keys, func(epoch credentials.Epoch, _ *epochKeys) bool {
		ends := n.lasts(epoch)
		return (s.node.env.Clock.Since(ends) > keyLife || ends.Before(calendar.Start(epoch.Slot))) && !unfinished[epoch] && epoch != latest
	})
	return len(s.keys) < before
}
