package service

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/directory"
)

const (
	// standInsAsked is how many connected members stand in at a time.
	standInsAsked = 4
	// maxStandInDials bounds the members dialled when no connected one answers.
	maxStandInDials = 32
)

// A verdict is what the servers made of a round's puts.
type verdict struct {
	contested []*directory.Record
	refusal   error
}

// consult sends puts to the bootstrap peers that are not known to be failing, and reads the
// directory from them. If none of them answers, it turns to other members.
func (s *Service) consult(puts []*directory.Record, tentative bool) (verdict, error) {
	bootstrap := s.bootstrapPeers()
	if len(bootstrap) == 0 || s.cfg.Source {
		return verdict{}, nil
	}
	working := slices.DeleteFunc(slices.Clone(bootstrap), func(srv *server) bool { return srv.failure() != nil })
	if v, answered := s.ask(working, puts, tentative); answered {
		if s.standingIn {
			s.cfg.Log.Info("a bootstrap peer answers again")
		}
		s.standingIn, s.standIns = false, nil
		return v, nil
	}
	cause := bootstrap[0].failure()
	if cause == nil || !slices.Equal(bootstrap, s.bootstrapPeers()) { // it has recovered or been replaced this instant
		return s.consult(puts, tentative)
	}
	near, far := s.pickStandIns()
	v, answered := s.ask(near, puts, tentative)
	if !answered {
		s.ask(far, nil, false) // all at once, to learn who is there
		near, _ = s.pickStandIns()
		v, answered = s.ask(near, puts, tentative)
	}
	if !answered {
		return verdict{}, cause
	}
	if !s.standingIn {
		s.cfg.Log.Warn("no bootstrap peer answers, so other members stand in; new publishers and subscribers may be noticed late",
			"error", cause)
	}
	s.standingIn = true
	return v, nil
}

// ask visits all the servers. Tentative puts are judged by the first server that answers, and
// the rest are sent only those that it accepted. If two servers judged, each could pick
// another winner.
func (s *Service) ask(servers []*server, puts []*directory.Record, tentative bool) (v verdict, answered bool) {
	if tentative && len(puts) > 0 {
		for i, judge := range servers {
			v, err := s.visit(judge, puts, true)
			if err != nil {
				continue
			}
			accepted := slices.DeleteFunc(slices.Clone(puts), func(r *directory.Record) bool {
				return v.refusal != nil || slices.Contains(v.contested, r)
			})
			s.ask(servers[i+1:], accepted, false)
			return v, true
		}
		return verdict{}, false
	}

	var (
		visits sync.WaitGroup
		mu     sync.Mutex
	)
	for _, srv := range servers {
		visits.Go(func() {
			answer, err := s.visit(srv, puts, false)
			mu.Lock()
			defer mu.Unlock()
			if err == nil && (!answered || answer.refusal == nil) {
				v, answered = answer, true
			}
		})
	}
	visits.Wait()
	return v, answered
}

// pickStandIns returns the connected members to ask, chosen by peer id so that
// everybody tends to pick the same, and others to try if those fail.
func (s *Service) pickStandIns() (near, far []*server) {
	contacts := map[peer.ID][]byte{}
	maps.Copy(contacts, s.cfg.Remembered)
	maps.Copy(contacts, s.cfg.Gate.Contacts())
	delete(contacts, s.host.ID())
	for _, srv := range s.bootstrapPeers() {
		delete(contacts, srv.peer())
	}

	known := s.standIns
	s.standIns = make(map[peer.ID]*server, len(contacts))
	for _, id := range slices.Sorted(maps.Keys(contacts)) {
		srv := known[id]
		if srv == nil {
			srv = &server{id: id}
		}
		srv.contact = contacts[id]
		s.standIns[id] = srv
		if s.connected(id) && srv.failure() == nil && len(near) < standInsAsked {
			near = append(near, srv)
		} else {
			far = append(far, srv)
		}
	}
	// Each attempt dials another random sample, so that in the end it finds whoever is still
	// running.
	rand.Shuffle(len(far), func(i, j int) { far[i], far[j] = far[j], far[i] })
	return near, far[:min(len(far), maxStandInDials)]
}

// disconnected starts a round at once when a bootstrap peer's connection ends. The peer may be
// restarting, and the next regular round could come too late to put our records back within
// its warm-up.
func (s *Service) disconnected(_ network.Network, c network.Conn) {
	for _, srv := range s.bootstrapPeers() {
		if srv.peer() == c.RemotePeer() {
			signal(s.wake)
		}
	}
}

func (s *Service) connected(id peer.ID) bool {
	return s.host.Network().Connectedness(id) == network.Connected
}
