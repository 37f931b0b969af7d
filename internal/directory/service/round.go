package service

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

const (
	// syncInterval bounds how long a change that gossip lost stays unseen.
	syncInterval  = 5 * time.Second
	retryInterval = time.Second
	// sweepInterval is how often the verifier is rid of old feeds.
	sweepInterval = 30 * time.Second
)

// run makes one round at a time, which keeps puts in order and batches them.
func (s *Service) run() {
	for running, swept := true, time.Now(); running; {
		if time.Since(swept) >= sweepInterval {
			swept = time.Now()
			s.cfg.Verifier.Sweep(s.cfg.Env.Clock.Now())
		}
		s.mu.Lock()
		s.expireLocked()
		readers := s.next
		s.next = nil
		changes, tentative := batch(s.queue)
		s.mu.Unlock()

		err := s.round(changes, tentative)

		s.mu.Lock()
		s.waiting = ""
		if err != nil {
			s.waiting = fmt.Sprintf("the directory (%v)", err)
		}
		if len(s.queue) > 0 {
			signal(s.wake)
		}
		s.mu.Unlock()
		if readers != nil {
			readers.finish(err)
		}

		if err != nil {
			running = s.pause(retryInterval, s.recovered)
		} else {
			running = s.pause(syncInterval, s.wake)
		}
	}
}

// round sends a batch of puts and reads the directory. If it fails, the puts
// are still queued.
func (s *Service) round(changes []*change, tentative bool) error {
	self, err := s.cfg.Authority.Member(s.cfg.Statement(), s.cfg.Env.Clock.Now())
	if err != nil {
		return fmt.Errorf("this member's statement needs renewing at the key server: %w", err)
	}
	changes, contestedHere := s.prepare(changes, self)
	records := make([]*directory.Record, len(changes))
	for i, c := range changes {
		records[i] = c.record
	}
	began := s.cfg.Env.Clock.Now()
	verdict, err := s.consult(records, tentative)
	if err != nil {
		return err
	}
	// This comes before the puts are settled, so that a caller whose Wait returns does not
	// find Waiting still set.
	s.mu.Lock()
	s.waiting, s.synced, s.syncedByStandIns = "", began, s.standingIn
	s.mu.Unlock()

	for _, c := range contestedHere {
		s.settle(c, true, nil)
	}
	for _, c := range changes {
		switch {
		case verdict.refusal != nil:
			s.settle(c, false, verdict.refusal)
		case slices.Contains(verdict.contested, c.record):
			s.settle(c, true, nil)
		default:
			s.commit(c)
		}
	}
	s.reconcile(self)
	return nil
}

// prepare signs the changes, and fails those that are not valid. It returns separately the
// tentative ones for which a rival root arrived while they were queued. The servers would not
// notice that rival, since they judge by this member's cursor, which has moved past it.
func (s *Service) prepare(changes []*change, self *cert.Member) (ready, contestedHere []*change) {
	for _, c := range changes {
		p := c.last()
		var err error
		c.record, err = s.sign(p, self)
		if p.withdraws() || p.root != nil && err != nil {
			delete(s.roots, p.key.Slot) // whatever follows, reconcile will clear the slot
		}
		if err != nil {
			s.settle(c, false, err)
			continue
		}
		s.mu.Lock()
		if p.tentative && s.set.Contested(c.record, p.seen) {
			contestedHere = append(contestedHere, c)
		} else {
			ready = append(ready, c)
		}
		s.mu.Unlock()
	}
	return ready, contestedHere
}

// commit stores and gossips a change that the servers have acknowledged.
func (s *Service) commit(c *change) {
	outdated := func(own *directory.Feed) bool {
		held := s.Head(own.Publisher, own.Type)
		return held != nil && held.Started.After(own.Started)
	}
	switch err := s.store(c.record); {
	case errors.Is(err, drops.Replayed) && c.record.Feed != nil && outdated(c.record.Feed):
		s.settle(c, false, nil) // a later feed is on record, and no new version would replace that
		return
	case errors.Is(err, drops.Replayed):
		return // the reply showed a higher version, which the next round exceeds
	case err != nil && !errors.Is(err, directory.ErrKnown):
		s.settle(c, false, err)
		return
	}
	if p := c.last(); p.root.GetRequest() != nil {
		s.roots[p.key.Slot] = &ownRoot{body: p.root, record: c.record}
	}
	s.gossip(c.record)
	s.settle(c, false, nil)
}
