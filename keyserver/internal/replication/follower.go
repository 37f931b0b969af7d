package replication

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/current"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

const (
	// maxChangesBytes bounds one answer, and so the whole state. A member takes under 1 KiB.
	maxChangesBytes = 512 << 20
	// While nothing changes, the time of the primary's last answer is stored only now and then. maxUnsavedTime bounds
	// how much sooner a replica goes stale for that reason after a restart.
	maxUnsavedTime = time.Minute
)

var (
	errRemoved = errors.New("this replica has been removed; stop it and destroy its folder, which holds the master key")
	errOlder   = fmt.Errorf("%w: the primary's state is older than this replica's; check its clock, and if it "+
		"came from a copy, use `hedgerow keyserver restore` or promote this replica", drops.Replayed)
)

// ErrNoState is why a replica issues no keys while it starts for the first time.
var ErrNoState = errors.New("this replica has not had the primary's state yet")

// FollowerConfig has what a Follower needs.
type FollowerConfig struct {
	Folder *store.Folder
	// Authority is that by which the replica judges its peers.
	Authority *cert.Authority
	Monitor   *fault.Monitor
	Host      host.Host
	Cache     *current.Cache
	// Roster is told of the members that have joined at the primary.
	Roster *admission.Roster
	Drops  *drops.Counter
	Clock  clock.Clock
	Log    *slog.Logger
}

// A Follower is a replica's end of replication. It also says whether the replica is fresh enough to issue keys. It is
// safe for concurrent use, except that only one goroutine may call Run.
type Follower struct {
	config FollowerConfig

	progress atomic.Pointer[store.Progress]
	// lastError says why the last request for changes failed. It is nil if that request succeeded.
	lastError atomic.Pointer[string]
	// savedHeard belongs to Run. It is the Heard of the progress that was last stored.
	savedHeard time.Time
}

// NewFollower returns a Follower that goes on from the progress in the database.
func NewFollower(config FollowerConfig) (*Follower, error) {
	progress, err := store.Read(config.Folder.DB, store.Tx.Progress)
	if err != nil {
		return nil, err
	}
	f := &Follower{config: config}
	f.progress.Store(&progress)
	return f, nil
}

// Run keeps the database in step with the primary's, until ctx ends.
func (f *Follower) Run(ctx context.Context) {
	for {
		err := f.followStream(ctx)
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, fault.ErrRekeyed) {
			f.config.Monitor.Report(err)
			return
		}
		f.config.Drops.AddError(err)
		previous := f.lastError.Swap(new(err.Error()))
		if previous == nil {
			f.config.Log.Warn("cannot follow the primary", "error", err, "issuing_until",
				f.issuesUntil().Format(time.RFC3339))
		}
		if !f.config.Clock.Sleep(ctx, redialInterval) {
			return
		}
	}
}

// AwaitState waits until the replica has had the primary's state at least once, in this run or an earlier one.
func (f *Follower) AwaitState(ctx context.Context) error {
	for f.progress.Load().Heard.IsZero() {
		if f.progress.Load().Removed {
			return errRemoved
		}
		select {
		case <-f.config.Monitor.Rekeyed():
			return nil // The server starts anew, and waits again.
		default:
		}
		if !f.config.Clock.Sleep(ctx, current.PollInterval/10) {
			return fmt.Errorf("waiting for the primary: %w", ctx.Err())
		}
	}
	return nil
}

// followStream opens a stream to the primary and asks for changes, again and again, until that fails.
func (f *Follower) followStream(ctx context.Context) error {
	primary := f.config.Cache.Bulletin().KeyServers[0]
	stream, err := dialPrimary(ctx, p2p.DialSuccessor, f.config.Host, p2p.KeyServerAddrs(primary))
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	// The first answer on a stream is the whole state, and later ones are changes to it.
	for whole := true; ; whole = false {
		// The time is that of the request, so that delaying an answer cannot keep the replica issuing for longer.
		asked := f.config.Clock.Now().Round(0)
		version, changes, err := f.fetchChanges(stream, peer.ID(primary.GetPeer()), whole)
		if errors.Is(err, errRemoved) {
			return errors.Join(err, f.noteRemoval())
		} else if err != nil {
			_ = stream.Conn().Close() // The connection may have died unnoticed, so the next attempt dials anew.
			return err
		}
		if err := f.apply(store.Progress{Version: version, Heard: asked}, changes, whole); err != nil {
			return err
		}
		previous := f.lastError.Swap(nil)
		if previous != nil {
			f.config.Log.Info("following the primary again")
		}
		if !f.config.Clock.Sleep(ctx, current.PollInterval) {
			return ctx.Err()
		}
	}
}

// fetchChanges makes one request, and verifies and joins the parts of its answer. If the peer is not the primary
// that the bulletin names, only a welcome is taken from it.
func (f *Follower) fetchChanges(stream network.Stream, primary peer.ID, first bool) (v store.Version, entries []*wire.StoreEntry, err error) {
	networkID, req := f.config.Cache.Policy().Network, &wire.ReplicaRequest{Nonce: []byte(rand.Text())}
	if first {
		if err := prove(req, f.config.Folder.Replica, networkID, stream.Conn()); err != nil {
			return v, nil, err
		}
	}
	for _, addr := range f.config.Host.Addrs() {
		req.Addrs = append(req.Addrs, addr.Bytes())
	}
	_ = stream.SetDeadline(time.Now().Add(requestTimeout))
	if err := wire.Write(stream, req); err != nil {
		return v, nil, err
	}
	for part, size := uint32(0), 0; size <= maxChangesBytes; part++ {
		var reply wire.ReplicaReply
		var changes wire.Changes
		switch err := wire.Read(stream, &reply, wire.MaxReplicaReply); {
		case err != nil:
			return v, nil, err
		case reply.GetWelcome() != nil:
			return v, nil, f.rejoin(reply.GetWelcome())
		case stream.Conn().RemotePeer() != primary:
			return v, nil, fmt.Errorf("another peer has the primary's address, and says: %.300q", reply.GetRefusal())
		case reply.GetRemoved():
			return v, nil, errRemoved
		case reply.GetRefusal() != "":
			return v, nil, fmt.Errorf("the primary refuses: %.300q", reply.GetRefusal())
		}
		if err := cert.Verify(networkID, cert.ChangesDomain, primary, reply.GetChanges()); err != nil {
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
			return store.Version{Revision: changes.GetRevision(), Transaction: changes.GetTransaction()}, entries, nil
		}
		_ = stream.SetDeadline(time.Now().Add(messageTimeout))
	}
	return v, nil, fmt.Errorf("%w: the primary's state is over %d bytes", drops.OverLimit, maxChangesBytes)
}

// noteRemoval stores that the primary has removed this replica, so that it does not issue again after a restart.
func (f *Follower) noteRemoval() error {
	last := *f.progress.Load()
	if last.Removed {
		return nil
	}
	last.Removed = true
	f.progress.Store(&last)
	return f.config.Folder.DB.UpdateLocal(func(t store.Tx) error { return t.PutProgress(last) })
}

// apply stores one answer of the primary's. It does so in one transaction, so that no request sees a rotation without
// the revocation that caused it.
func (f *Follower) apply(next store.Progress, changes []*wire.StoreEntry, whole bool) error {
	if err := f.config.Cache.CheckAuthority(); err != nil {
		return err
	}
	if next.Version.Before(f.progress.Load().Version) {
		return errOlder
	}
	if !whole && len(changes) == 0 && next.Heard.Sub(f.savedHeard) < min(f.staleAfter()/16, maxUnsavedTime) {
		f.progress.Store(&next)
		return nil
	}
	generation := f.config.Cache.Policy().Generation()
	err := f.config.Folder.DB.UpdateLocal(func(t store.Tx) error {
		if whole {
			if err := t.ClearReplicated(); err != nil {
				return err
			}
		}
		for _, change := range changes {
			if err := t.Apply(change); err != nil {
				return err
			}
		}
		if err := f.checkApplied(t, generation); err != nil {
			return err
		}
		if err := t.PutPinned(f.config.Authority.Succession()); err != nil {
			return err
		}
		members, err := t.ChangedMembers(changes)
		if err != nil {
			return err
		}
		f.config.Roster.AddMembers(members)
		return t.PutProgress(next)
	})
	if err != nil {
		return err
	}
	f.savedHeard = next.Heard
	_, err = f.config.Cache.Refresh()
	f.progress.Store(&next)
	return err
}

// checkApplied returns an error if the changes have left a state that this replica cannot serve, or one from before a
// generation that it has reached. Otherwise it pins the state's recovery key.
func (f *Follower) checkApplied(t store.Tx, generation uint32) error {
	if err := t.CheckBuckets(); err != nil {
		return fmt.Errorf("the primary's state will not do (%w); run the same hedgerow on both", err)
	}
	settings, err := t.Settings()
	switch {
	case err != nil:
		return err
	case settings.Version != store.FormatVersion:
		return fault.WrongVersion("the primary's state", settings.Version, store.FormatVersion)
	case settings.Rotations.Generation() < generation || settings.Authority().Generation != f.config.Folder.Keys.Rekeyed():
		return errOlder
	}
	if err := f.config.Authority.Follow(settings.SignedSuccession()); err != nil {
		return fmt.Errorf("the primary's state will not do: %w", err)
	}
	return nil
}

// A dialer is p2p.Dial or p2p.DialSuccessor.
type dialer func(context.Context, host.Host, []ma.Multiaddr) (peer.ID, error)

func dialPrimary(ctx context.Context, dial dialer, h host.Host, addrs []ma.Multiaddr) (network.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	id, err := dial(ctx, h, addrs)
	if err != nil {
		return nil, err
	}
	return p2p.OpenStream(ctx, h, "the primary", id, wire.ReplicaProtocol)
}
