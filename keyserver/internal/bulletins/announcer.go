package bulletins

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/current"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

const (
	// maxDeliveries of the bulletin run at once, and each may take deliveryTimeout.
	maxDeliveries   = 64
	deliveryTimeout = 5 * time.Second
	// Peers that were not reached are tried again after a second, two, four and so on, up to maxRetryDelay.
	maxRetryDelay = 10 * time.Minute
)

// Membership says whether a peer is still one of the network's members or replicas.
type Membership interface {
	Belongs(peer.ID) bool
}

// An Announcer tells replicas and remembered members where the primary is, if it has moved, been promoted or been rekeyed since
// they were last told. Its fields must not change once it runs.
type Announcer struct {
	Host       host.Host
	Gate       *p2p.Gate
	Book       *AddressBook
	Cache      *current.Cache
	Membership Membership
	Monitor    *fault.Monitor
	Clock      clock.Clock
	Log        *slog.Logger
}

// Run returns when all have been told, or it has given up on the rest. If ctx ends first, the server's next run
// begins again.
func (a *Announcer) Run(ctx context.Context) {
	p, err := a.Cache.Refresh()
	if err != nil {
		a.Monitor.Report(err)
		return
	}
	here := append([]string{p.Peer.String()}, p.Reachable...)
	before, untold := a.Book.saved()
	if slices.Equal(before, here) {
		return
	}
	// Once some members have been told, a move back to the old place must be announced too.
	a.Book.savePrimary([]string{})
	for _, r := range p.Replicas {
		if _, known := untold[r.Peer]; !known && len(r.Addrs) > 0 {
			untold[r.Peer] = nil // The bulletin has its addresses.
		}
	}
	for delay := time.Second; len(untold) > 0 && delay <= maxRetryDelay; delay *= 2 {
		told := a.deliver(ctx, untold)
		for _, id := range told {
			delete(untold, id)
		}
		if (len(told) > 0 || delay == time.Second) && ctx.Err() == nil {
			a.Log.Info("announced this key server's address", "told", len(told), "not_reached", len(untold))
		}
		if len(untold) > 0 && !a.Clock.Sleep(ctx, delay) {
			return
		}
	}
	a.Book.savePrimary(here)
}

// deliver takes the bulletin to each contact. It returns the peers that now have it, and those that have left the
// network and so must not have it.
func (a *Announcer) deliver(ctx context.Context, contacts map[peer.ID][]byte) (told []peer.ID) {
	bulletin := a.Cache.Bulletin()
	var mu sync.Mutex
	var deliveries errgroup.Group
	deliveries.SetLimit(maxDeliveries)
	for id, contact := range contacts {
		deliveries.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, deliveryTimeout)
			defer cancel()
			if !a.Membership.Belongs(id) || a.tell(ctx, id, contact, bulletin) == nil {
				mu.Lock()
				defer mu.Unlock()
				told = append(told, id)
			}
			return nil
		})
	}
	_ = deliveries.Wait() // None of them returns an error.
	return told
}

func (a *Announcer) tell(ctx context.Context, id peer.ID, contact []byte, bulletin *cert.Bulletin) (err error) {
	a.Gate.Learn(id, contact)
	for _, server := range bulletin.KeyServers {
		if peer.ID(server.GetPeer()) == id {
			// A replica that has yet to hear of a rekey still has its old peer id.
			if id, err = p2p.DialSuccessor(ctx, a.Host, p2p.KeyServerAddrs(server)); err != nil {
				return err
			}
			break
		}
	}
	return a.Gate.TellBulletin(ctx, id, bulletin.Signed)
}
