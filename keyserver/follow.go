package keyserver

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	dialTimeout    = 5 * time.Second
	redialInterval = 500 * time.Millisecond
	// maxStepBytes bounds one step, and so the state: a member takes under 1 KiB.
	maxStepBytes = 512 << 20
	// maxUnsavedSilence bounds how much sooner a restart makes a replica go stale.
	maxUnsavedSilence = time.Minute
)

var (
	errRemoved = errors.New("this replica has been removed; stop it and destroy its folder, which holds the master key")
	errNoState = errors.New("this replica has not had the primary's state yet")
)

// A follower is a replica's side of replication.
type follower struct {
	progress atomic.Pointer[progress]
	// trouble is why the last request for changes failed, if it did.
	trouble atomic.Pointer[string]
	saved   time.Time // when the primary was heard, as the store has it
}

func (s *Server) isReplica() bool { return s.state.replica != nil }

func (s *Server) loadProgress() error {
	return s.state.store.view(func(t transaction) error {
		last, err := t.progress()
		s.follower.progress.Store(&last)
		return err
	})
}

// awaitState holds up a replica's first run until it has the primary's state.
func (s *Server) awaitState(ctx context.Context) error {
	for s.isReplica() && s.follower.progress.Load().Heard.IsZero() {
		if s.follower.progress.Load().Removed {
			return errRemoved
		}
		if !s.env.Clock.Sleep(ctx, watchInterval/10) {
			return fmt.Errorf("waiting for the primary: %w", ctx.Err())
		}
	}
	return nil
}

// follow keeps the state in step with the primary's.
func (s *Server) follow() {
	for running := true; running; running = s.env.Clock.Sleep(s.running, redialInterval) {
		err := s.followStream()
		if s.running.Err() != nil {
			return
		}
		s.drops.AddError(err)
		if s.follower.trouble.Swap(new(err.Error())) == nil {
			s.log.Warn("cannot follow the primary", "error", err, "issuing_until", s.issuesUntil().Format(time.RFC3339))
		}
	}
}

// followStream asks for changes, again and again, until that fails.
func (s *Server) followStream() error {
	stream, err := callPrimary(s.running, s.host, p2p.KeyServerAddrs(s.news.Load().KeyServers[0]))
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(s.running, func() { _ = stream.Reset() })()
	for whole := true; ; whole = false {
		// By the request's time, so that an answer held up on its way buys none.
		next := progress{Heard: s.now().Round(0)}
		var entries []*wire.StoreEntry
		next.Version, entries, err = s.fetchChanges(stream)
		if errors.Is(err, errRemoved) {
			return errors.Join(err, s.noteRemoval())
		} else if err != nil {
			_ = stream.Conn().Close() // It may have died unnoticed.
			return err
		}
		if err := s.advance(next, entries, whole); err != nil {
			return err
		}
		if s.follower.trouble.Swap(nil) != nil {
			s.log.Info("following the primary again")
		}
		if !s.env.Clock.Sleep(s.running, watchInterval) {
			return s.running.Err()
		}
	}
}

func (s *Server) fetchChanges(stream network.Stream) (v version, entries []*wire.StoreEntry, err error) {
	req := &wire.ReplicaRequest{Nonce: []byte(rand.Text())}
	for _, addr := range s.host.Addrs() {
		req.Addrs = append(req.Addrs, addr.Bytes())
	}
	_ = stream.SetDeadline(time.Now().Add(requestTimeout))
	if err := wire.Write(stream, req); err != nil {
		return v, nil, err
	}
	for part, size := uint32(0), 0; size <= maxStepBytes; part++ {
		var reply wire.ReplicaReply
		var changes wire.Changes
		switch err := wire.Read(stream, &reply, wire.MaxReplicaReply); {
		case err != nil:
			return v, nil, err
		case reply.GetRemoved():
			return v, nil, errRemoved
		case reply.GetRefusal() != "":
			return v, nil, fmt.Errorf("the primary refuses: %.300q", reply.GetRefusal())
		}
		if err := cert.Verify(s.state.settings.Network, cert.ChangesDomain, stream.Conn().RemotePeer(), reply.GetChanges()); err != nil {
			return v, nil, err
		}
		if err := wire.Unmarshal(reply.GetChanges().GetBody(), &changes); err != nil {
			return v, nil, err
		}
		if !bytes.Equal(changes.GetNonce(), req.GetNonce()) || changes.GetPart() != part {
			return v, nil, fmt.Errorf("%w: changes that answer another request", drops.Replayed)
		}
		entries, size = append(entries, changes.GetEntries()...), size+len(reply.GetChanges().GetBody())
		if !changes.GetMore() {
			return version{changes.GetRevision(), changes.GetTransaction()}, entries, nil
		}
		_ = stream.SetDeadline(time.Now().Add(answerTimeout))
	}
	return v, nil, fmt.Errorf("%w: the primary's state is over %d bytes", drops.OverLimit, maxStepBytes)
}

func (s *Server) noteRemoval() error {
	last := *s.follower.progress.Load()
	if last.Removed {
		return nil
	}
	last.Removed = true
	s.follower.progress.Store(&last)
	return s.state.store.updateLocal(func(t transaction) error { return t.putProgress(last) })
}

// advance takes one step in one transaction, so that no request sees a rotation
// without the revocation that caused it.
func (s *Server) advance(next progress, entries []*wire.StoreEntry, whole bool) error {
	f, before := &s.follower, s.policy.Load()
	errOlder := fmt.Errorf("%w: the primary's state is older than this replica's; check its clock, and if it "+
		"came from a copy, use `hedgerow keyserver restore` or promote this replica", drops.Replayed)
	if next.Version.before(f.progress.Load().Version) {
		return errOlder
	}
	if !whole && len(entries) == 0 && next.Heard.Sub(f.saved) < min(s.staleAfter()/16, maxUnsavedSilence) {
		f.progress.Store(&next)
		return nil
	}
	err := s.state.store.updateLocal(func(t transaction) error {
		if whole {
			if err := t.clear(); err != nil {
				return err
			}
		}
		for _, e := range entries {
			if err := t.apply(e); err != nil {
				return err
			}
		}
		if err := checkBuckets(t.tx); err != nil {
			return fmt.Errorf("the primary's state will not do (%w); run the same hedgerow on both", err)
		}
		switch current, err := t.settings(); {
		case err != nil:
			return err
		case current.Version != storeVersion:
			return wrongVersion("the primary's state", current.Version, storeVersion)
		case current.Rotations.Generation() < before.Rotations.Generation():
			return errOlder
		}
		if err := s.rosterChanges(t, entries); err != nil {
			return err
		}
		return t.putProgress(next)
	})
	if err != nil {
		return err
	}
	f.saved = next.Heard
	_, err = s.readPolicy()
	f.progress.Store(&next)
	return err
}

// rosterChanges adds those who have joined. Whether they are still members is
// read at each request.
func (s *Server) rosterChanges(t transaction, entries []*wire.StoreEntry) error {
	for _, e := range entries {
		if e.GetBucket() != membersBucket || len(e.GetKey()) == 0 {
			continue
		}
		m, err := t.member(string(e.GetKey()))
		if err != nil {
			return err
		}
		if m == nil {
			continue
		}
		for _, id := range m.devices() {
			s.roster.add(id, m.Name)
		}
	}
	return nil
}

// otherServers returns the key servers of a bulletin, less this one.
func (s *Server) otherServers(b *cert.Bulletin) []*wire.KeyServer {
	return slices.DeleteFunc(slices.Clone(b.KeyServers), func(k *wire.KeyServer) bool { return peer.ID(k.GetPeer()) == s.host.ID() })
}
