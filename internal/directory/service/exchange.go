package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	openTimeout    = 5 * time.Second
	messageTimeout = 10 * time.Second
	// maxHeader bounds an encoded SyncRequest or SyncReply.
	maxHeader = 16 << 10
	// maxOffer bounds the lost records that one visit puts back.
	maxOffer = 256
)

var errRestarted = errors.New("the server keeps restarting")

// A server is a peer that this one exchanges records with. A bootstrap peer has addrs, and a
// member that stands in for one has a contact. A bootstrap peer is visited by the rounds while
// it works, and by watch while it fails, so two visits never overlap.
type server struct {
	addrs   []ma.Multiaddr
	contact []byte

	incarnation, cursor uint64
	// has holds the versions of our own records that the server is known to have.
	has map[directory.Key]int64
	// lost holds the feed records of other members that we have and that this bootstrap peer
	// lacks.
	lost map[directory.Key]*directory.Record

	mu  sync.Mutex
	id  peer.ID // a bootstrap peer's is empty until it has been reached
	err error   // of the last visit
}

func (srv *server) peer() peer.ID {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	return srv.id
}

func (srv *server) failure() error {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	return srv.err
}

// visit gives a server the puts and any of our records that it lacks, and
// stores what it has that is new.
func (s *Service) visit(srv *server, puts []*directory.Record, tentative bool) (verdict, error) {
	wasConnected := s.connected(srv.peer())
	v, err := s.catchUp(srv, puts, tentative)
	if err != nil && wasConnected && !s.connected(srv.peer()) {
		v, err = s.catchUp(srv, puts, tentative) // only the connection may have died
	}
	if errors.Is(err, errRestarted) {
		v, err = s.catchUp(srv, puts, tentative)
	}
	if err == nil {
		s.offerLost(srv)
	}
	if err != nil && len(srv.addrs) > 0 {
		err = fmt.Errorf("bootstrap peer %s: %w", srv.addrs[0], err)
	}
	srv.mu.Lock()
	defer srv.mu.Unlock()
	srv.err = err
	return v, err
}

func (s *Service) catchUp(srv *server, puts []*directory.Record, tentative bool) (verdict, error) {
	backlog := s.backlog(srv)
	if !tentative {
		return s.exchange(srv, append(backlog, puts...), false)
	}
	if len(backlog) > 0 {
		if _, err := s.exchange(srv, backlog, false); err != nil {
			return verdict{}, err
		}
	}
	return s.exchange(srv, puts, true)
}

// backlog returns those of our own records that the server has missed or lost. It leaves out
// any that may already have expired by the server's clock.
func (s *Service) backlog(srv *server) []*directory.Record {
	s.mu.Lock()
	own := s.set.By(s.host.ID())
	s.mu.Unlock()

	known := srv.has
	srv.has = make(map[directory.Key]int64, len(own))
	soon := s.cfg.Env.Clock.Now().Add(2 * credentials.Skew)
	return slices.DeleteFunc(own, func(r *directory.Record) bool {
		version := known[r.Key()]
		srv.has[r.Key()] = version
		return version >= r.Version || r.Expires.Before(soon)
	})
}

func (s *Service) othersFeeds() map[directory.Key]*directory.Record {
	records, _ := s.feedsSince(0)
	others := map[directory.Key]*directory.Record{}
	for _, r := range records {
		if r.Author.Peer != s.host.ID() {
			others[r.Key()] = r
		}
	}
	return others
}

// offerLost gives a bootstrap peer some of the feed records that it has lost. A
// map's order is random, so members that all hold them share the work.
func (s *Service) offerLost(srv *server) {
	var offer []*directory.Record
	for _, r := range srv.lost {
		offer = append(offer, r)
		if len(offer) == maxOffer {
			break
		}
	}
	if len(offer) > 0 {
		_, _ = s.exchange(srv, offer, false) // the next visit tries again
	}
}

// exchange is one use of the directory protocol.
func (s *Service) exchange(srv *server, puts []*directory.Record, tentative bool) (_ verdict, err error) {
	stream, err := s.open(srv)
	if err != nil {
		return verdict{}, err
	}
	c := s.converse(stream)
	defer c.end()
	defer func() { s.cfg.Drops.AddError(err) }()

	if srv.cursor == 0 && len(srv.addrs) > 0 {
		srv.lost = s.othersFeeds() // until its reply shows otherwise
	}
	request := &wire.SyncRequest{
		Puts:        uint32(len(puts)),
		Incarnation: srv.incarnation,
		Cursor:      srv.cursor,
		Tentative:   tentative,
	}
	if err := c.send(request, puts); err != nil {
		return verdict{}, err
	}
	var reply wire.SyncReply
	if err := c.receive(&reply, maxHeader); err != nil {
		return verdict{}, err
	}
	if srv.incarnation != 0 && reply.GetIncarnation() != srv.incarnation {
		srv.incarnation, srv.cursor, srv.has = reply.GetIncarnation(), 0, map[directory.Key]int64{}
		return verdict{}, errRestarted
	}
	v, err := verdictOf(&reply, puts, tentative)
	if err != nil {
		return verdict{}, err
	}
	if err := s.readRecords(c, srv, reply.GetRecords()); err != nil {
		return verdict{}, err
	}
	srv.incarnation, srv.cursor = reply.GetIncarnation(), reply.GetCursor()
	for _, r := range puts {
		// A record counts as delivered even if the server refused it. If it were sent again
		// and again, every round would fail.
		delete(srv.lost, r.Key())
		if r.Author.Peer == s.host.ID() && !slices.Contains(v.contested, r) {
			srv.has[r.Key()] = r.Version
		}
	}
	return v, nil
}

func verdictOf(reply *wire.SyncReply, puts []*directory.Record, tentative bool) (verdict, error) {
	var v verdict
	if cause := reply.GetError(); cause != "" {
		v.refusal = fmt.Errorf("the directory refused a record: %.300q", cause)
	}
	for _, i := range reply.GetContested() {
		if !tentative || uint64(i) >= uint64(len(puts)) {
			return verdict{}, fmt.Errorf("%w: the reply contests a claim that was not made", drops.Malformed)
		}
		v.contested = append(v.contested, puts[i])
	}
	return v, nil
}

func (s *Service) readRecords(c *conversation, srv *server, count uint32) error {
	if count > directory.MaxRecords {
		return fmt.Errorf("%w: reply of %d records, limit %d", drops.OverLimit, count, directory.MaxRecords)
	}
	for range count {
		signed := new(wire.SignedRecord)
		if err := c.receive(signed, wire.MaxRecord); err != nil {
			return err
		}
		r, err := s.verify(signed)
		if errors.Is(err, drops.Forged) {
			return err // no honest server holds such a record
		}
		if err == nil {
			if r.Author.Peer == s.host.ID() {
				srv.has[r.Key()] = r.Version
			}
			if held := srv.lost[r.Key()]; held != nil && !held.Supersedes(r) {
				delete(srv.lost, r.Key())
			}
			err = s.store(r)
		}
		// An older version is not counted as a replay here, since gossip may simply have
		// brought the next one first.
		if !errors.Is(err, drops.Replayed) {
			s.cfg.Drops.AddError(err)
		}
	}
	return s.ctx.Err()
}

// awaitStatement waits a while if the member has heard of a rekey, and has yet to renew its statement. The key server
// would refuse it, and would then count as down although it answers.
func (s *Service) awaitStatement() {
	const poll, patience = 50 * time.Millisecond, 3 * time.Second
	for range patience / poll {
		_, err := s.cfg.Authority.Member(s.cfg.Statement(), time.Time{})
		if !errors.Is(err, cert.ErrReplaced) || !s.cfg.Env.Clock.Sleep(s.ctx, poll) {
			return
		}
	}
}

func (s *Service) open(srv *server) (network.Stream, error) {
	if s.cfg.Authority.Rekeyed() > 0 {
		s.awaitStatement()
	}
	ctx, cancel := context.WithTimeout(s.ctx, openTimeout)
	defer cancel()
	id := srv.peer()
	if len(srv.addrs) == 0 {
		s.cfg.Gate.Learn(id, srv.contact)
		return s.host.NewStream(network.WithForceDirectDial(ctx, "skip the dial backoff"), id, wire.DirectoryProtocol)
	}
	if !s.connected(id) {
		var err error
		id, err = s.cfg.Gate.DialBootstrap(ctx, srv.addrs)
		if err != nil {
			return nil, err
		}
		srv.mu.Lock()
		srv.id = id
		srv.mu.Unlock()
		s.host.ConnManager().Protect(id, wire.DirectoryProtocol)
	}
	return s.host.NewStream(ctx, id, wire.DirectoryProtocol)
}
