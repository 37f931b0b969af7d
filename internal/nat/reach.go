package nat

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
)

// carrierTag protects a connection that a circuit in use runs over.
const carrierTag = "hedgerow-carrier"

// ReachConfig is what a Reach needs.
type ReachConfig struct {
	Clock clock.Clock
	// Announced says that the user has given the host's addresses, so that they are
	// the only ones to test and to list.
	Announced bool
	// Changed is called, one call at a time, after the contact has changed.
	Changed func(private bool)
	Log     *slog.Logger
}

// A Reach finds out whether its peer can be dialled, reserves circuits at relays if it
// cannot, and lists both facts in the peer's contact.
type Reach struct {
	gate   *p2p.Gate
	config ReachConfig
	status atomic.Pointer[status]

	settled chan struct{}
	settle  func()
	stop    context.CancelFunc
	running sync.WaitGroup

	// Only the goroutine of run touches these.
	detector     *detector
	reservations *reservations
	puncher      puncher
	carriers     protection
}

// A status is what Status returns. It is immutable.
type status struct {
	verdict Reachability
	relays  []string
}

// StartReach begins to ask the key servers and relays that g is connected to. Close
// the result before g.
func StartReach(g *p2p.Gate, config ReachConfig) *Reach {
	ctx, stop := context.WithCancel(context.Background())
	r := &Reach{
		gate:         g,
		config:       config,
		settled:      make(chan struct{}),
		stop:         stop,
		detector:     newDetector(config.Clock, g, config.Announced),
		reservations: newReservations(config.Clock, g, config.Log),
		puncher:      puncher{host: g.BareHost(), log: config.Log},
		carriers:     protection{manager: g.BareHost().ConnManager(), tag: carrierTag},
	}
	r.settle = sync.OnceFunc(func() { close(r.settled) })
	r.status.Store(&status{verdict: Unknown})
	g.AcceptCircuits()
	r.running.Go(func() { r.run(ctx) })
	return r
}

// Close stops the Reach. It waits for a call of Changed that is under way, and none follows.
func (r *Reach) Close() {
	r.stop()
	r.running.Wait()
}

// Settled is closed once the contact is as good as a first attempt can make it.
func (r *Reach) Settled() <-chan struct{} { return r.settled }

// Status returns the latest verdict, and the names of the relays that carry the peer.
func (r *Reach) Status() (Reachability, []string) {
	s := r.status.Load()
	return s.verdict, slices.Clone(s.relays)
}

func (r *Reach) run(ctx context.Context) {
	r.review(ctx)
	for r.config.Clock.Sleep(ctx, reviewEvery) {
		r.review(ctx)
	}
	r.reservations.releaseAll()
	r.carriers.set(nil)
	r.puncher.close()
}

func (r *Reach) review(ctx context.Context) {
	h := r.gate.BareHost()
	switch addrs := h.Addrs(); {
	case r.detector.checkDue(addrs):
		if r.detector.beginCheck(ctx, addrs) {
			r.applyVerdict(ctx)
		}
		r.detector.finishCheck(ctx)
	case r.detector.verdict == Private && r.reservations.none() && r.detector.searchDue():
		r.detector.observe(ctx)
	}
	r.applyVerdict(ctx)
	closeReplacedCircuits(h)
	r.protectCarriers()
}

// applyVerdict brings the reservations, the contact and the status in line with what
// the detector knows.
func (r *Reach) applyVerdict(ctx context.Context) {
	defer r.settle()
	verdict := r.detector.verdict
	private := verdict == Private
	if private {
		r.reservations.maintain(ctx, r.detector.relays)
	} else {
		r.reservations.releaseAll()
	}

	addrs, relays := r.reservations.list()
	if verdict == Public && !r.config.Announced {
		// Behind a forwarded port, the host does not know the address that worked.
		addrs = append(addrs, r.detector.reached)
	}
	changed := r.gate.SetReach(private, addrs)
	last := r.status.Swap(&status{verdict, relays})
	if last.verdict != verdict || !slices.Equal(last.relays, relays) {
		r.config.Log.Debug("reachability changed", "reachability", verdict, "circuits", relays)
	}
	r.puncher.setObserved(r.detector.observed)
	if private {
		r.puncher.start()
	}
	if changed {
		r.config.Changed(private)
	}
}

// protectCarriers stops the connections that circuits run over from being trimmed.
// A link protects only the connection to its far end, not the one to the relay between.
func (r *Reach) protectCarriers() {
	var carriers []peer.ID
	for _, c := range r.gate.BareHost().Network().Conns() {
		if slices.ContainsFunc(c.GetStreams(), p2p.CarriesCircuit) && r.gate.Member(c.RemotePeer()) != nil {
			carriers = append(carriers, c.RemotePeer())
		}
	}
	r.carriers.set(carriers)
}
