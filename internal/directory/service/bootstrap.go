package service

import (
	"errors"
	"slices"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

var errNotReached = errors.New("the bootstrap peer has not been reached yet")

// SetBootstrap replaces Config.Bootstrap. Puts do not wait for a new peer until it has been
// reached and given this member's records, unless all are new, as after a rekey. Other members
// would then stand in for a key server that is running, and it might never get a head. It does not block.
func (s *Service) SetBootstrap(peers [][]ma.Multiaddr) {
	stays := func(srv *server) bool {
		return slices.ContainsFunc(peers, func(addrs []ma.Multiaddr) bool { return p2p.SameAddrs(srv.addrs, addrs) })
	}
	if slices.ContainsFunc(s.bootstrapPeers(), stays) {
		s.setBootstrap(peers, errNotReached)
		return
	}
	s.setBootstrap(peers, nil)
	signal(s.recovered)
	signal(s.wake)
}

func (s *Service) setBootstrap(peers [][]ma.Multiaddr, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	var next []*server
	for _, addrs := range peers {
		if i := slices.IndexFunc(s.bootstrap, func(srv *server) bool { return p2p.SameAddrs(srv.addrs, addrs) }); i >= 0 {
			next = append(next, s.bootstrap[i])
			continue
		}
		srv := &server{addrs: addrs, err: failure}
		next = append(next, srv)
		s.running.Go(func() { s.watch(srv) })
	}
	s.bootstrap = next
}

// bootstrapPeers returns the bootstrap peers. The list is replaced and never changed, so the
// caller needs no lock.
func (s *Service) bootstrapPeers() []*server {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bootstrap
}

// watch visits a bootstrap peer whenever the rounds do not. That is while it fails, so that
// the rounds need not wait for it, and all the time if this service is a source itself.
func (s *Service) watch(srv *server) {
	for running := true; running && slices.Contains(s.bootstrapPeers(), srv); running = s.pause(retryInterval, nil) {
		if srv.failure() == nil && !s.cfg.Source {
			continue
		}
		if _, err := s.visit(srv, nil, false); err == nil && !s.cfg.Source {
			signal(s.recovered)
			signal(s.wake)
		}
	}
	// If the same peer is still listed at another address, its connection must stay protected.
	samePeer := func(other *server) bool { return other != srv && other.peer() == srv.peer() }
	if s.ctx.Err() != nil || !slices.ContainsFunc(s.bootstrapPeers(), samePeer) {
		s.host.ConnManager().Unprotect(srv.peer(), wire.DirectoryProtocol)
	}
}
