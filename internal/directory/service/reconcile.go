package service

import (
	"bytes"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// An ownRoot is a root that this process has announced and not withdrawn.
type ownRoot struct {
	body   *wire.RootRecord
	record *directory.Record
}

// due reports whether the record is past half its life, and a new version would last longer.
func (o *ownRoot) due(self *cert.Member, now time.Time) bool {
	made, expires := time.Unix(0, o.record.Version), o.record.Expires
	return now.Sub(made) > expires.Sub(now) && directory.RootExpiry(self, o.body, now).After(expires)
}

// reconcile queues the puts that bring the directory in line with the roots that this process
// holds. It refreshes their records when they are due, and at once if the contact or the
// authority has changed.
// It also replaces or withdraws records of ours that should not be there: those of an earlier
// process, and those of a put that arrived although it seemed to fail. A relay's own
// record is renewed in the same way.
func (s *Service) reconcile(self *cert.Member) {
	now := s.cfg.Env.Clock.Now()
	if now.Before(s.reconcileAt) {
		return
	}
	contact := s.cfg.Gate.Contact()
	s.mu.Lock()
	defer s.mu.Unlock()

	var puts []*Put
	for _, own := range s.roots {
		held := s.set.Get(own.record.Key())
		moved := !bytes.Equal(own.record.Root.Request.GetContact(), contact)
		if moved || own.record.Author.Rekeyed != self.Rekeyed || own.due(self, now) || held != nil && held.Version != own.record.Version {
			puts = append(puts, s.rootPut(own.body))
		}
	}
	for _, r := range s.set.By(self.Peer) {
		if r.Root != nil && r.Root.Request != nil && s.roots[r.Root.Slot] == nil {
			puts = append(puts, s.rootPut(&wire.RootRecord{Slot: r.Root.Slot}))
		}
	}
	if key := (directory.Key{Author: self.Peer, Slot: directory.RelaySlot}); self.Relay {
		// A new process always renews the record, which tells those who wait for the relay that it is back.
		held := s.set.Get(key)
		if held == nil || held.Version < s.started.UnixNano() || !bytes.Equal(held.Relay.Contact, contact) ||
			held.Expires.Sub(now) < directory.RootTTL/2 {
			puts = append(puts, &Put{service: s, result: newOutcome(), key: key, relay: true})
		}
	}
	for _, p := range puts {
		// What the caller has queued for a slot is newer than what we know.
		if !slices.ContainsFunc(s.queue, func(q *Put) bool { return q.key == p.key }) {
			p.unwatched = true
			s.queue = append(s.queue, p)
			s.reconcileAt = now.Add(retryInterval) // in case it is refused each time
		}
	}
}
