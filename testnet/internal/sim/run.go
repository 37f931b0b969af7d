package sim

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/peer"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	maxSubscribers = 100_000
	// joinInterval paces the joins that do not come all at once.
	joinInterval = 2 * time.Millisecond
	// settleLimit is how long trees may take to settle before that is a violation.
	settleLimit = 60 * time.Second
	// quietTime is how long the directory must stand still for trees to be settled.
	quietTime = 3 * time.Second
	// mergeTime outlasts a root's longest pause before it answers another again.
	mergeTime = 20 * time.Second
	// swapTime is how long a parent may have both the old and the new child of a swap.
	swapTime = 2 * time.Second
	// gapTime outlasts a subscriber's patience with a feed that it cannot follow.
	gapTime = 25 * time.Second

	maxProblems = 10
)

// Orders are the ways in which subscribers can join.
var Orders = []string{"random", "finest", "burst"}

// Options describe one run. Equal options give equal results.
type Options struct {
	Seed                uint64
	Subscribers, Relays int
	Workload, Order     string
	Mode                dissemination.Mode
	Degree              int
	// Events are published once the trees have settled, and again during and
	// after the faults.
	Events int
	// Latency is the mean delay one way, and Loss the share of packets resent.
	Latency time.Duration
	Loss    float64
	// Kill is the share of subscribers that die at once without a word, and Leave
	// the share that unsubscribe.
	Kill, Leave float64
	// Partition is how long the network stays cut in two.
	Partition time.Duration
}

// Check returns an error that names the first option out of range.
func (o Options) Check() error {
	share := func(v float64) bool { return v >= 0 && v <= 0.9 }
	switch {
	case o.Subscribers < 1 || o.Subscribers > maxSubscribers:
		return fmt.Errorf("subscribers: %d is not from 1 to %d", o.Subscribers, maxSubscribers)
	case !slices.Contains(Workloads, o.Workload):
		return fmt.Errorf("unknown workload %q; choose from %s", o.Workload, strings.Join(Workloads, ", "))
	case !slices.Contains(Orders, o.Order):
		return fmt.Errorf("unknown order %q; choose from %s", o.Order, strings.Join(Orders, ", "))
	case o.Relays < 0 || o.Relays > 1000 || o.Events < 1 || o.Events > 1000 || o.Degree < 1 || o.Degree > 64:
		return fmt.Errorf("relays go up to 1000, events from 1 to 1000, and degree from 1 to 64; got %d, %d and %d", o.Relays, o.Events, o.Degree)
	case o.Latency <= 0 || o.Latency > time.Second || o.Partition < 0 || o.Partition > time.Minute:
		return fmt.Errorf("latency is above 0 and up to 1s, and a partition up to 1m; got %v and %v", o.Latency, o.Partition)
	case !share(o.Loss) || !share(o.Kill) || !share(o.Leave):
		return fmt.Errorf("loss, kill and leave are shares from 0 to 0.9; got %v, %v and %v", o.Loss, o.Kill, o.Leave)
	}
	return o.Mode.Check()
}

// A Result measures the trees once all have joined.
type Result struct {
	Subscribers int `json:"subscribers"`
	Shape
	// RequestsPerJoin counts every hop of every connection request of a subscriber.
	RequestsPerJoin float64 `json:"requests_per_join"`
	// The most copies of one event that the publisher, and any subscriber, sent.
	CopiesPublisher int `json:"copies_publisher"`
	CopiesBusiest   int `json:"copies_busiest"`
	// Unwanted is the share of received events that their receiver did not want,
	// and Spill the share that came only because clauses were merged.
	Unwanted float64 `json:"unwanted"`
	Spill    float64 `json:"spill"`
	// Repair is set if there were faults.
	Repair *Repair `json:"repair,omitempty"`
	// Violations counts broken rules, and Problems describes the first few.
	Violations int      `json:"violations"`
	Problems   []string `json:"problems,omitempty"`
}

// A Repair measures the trees once they have mended.
type Repair struct {
	// Seconds runs from the fault, or the end of a partition, until every seat
	// has a path to a live root. It includes the time to notice.
	Seconds float64 `json:"seconds"`
	Shape
	Gaps int `json:"gaps"`
}

// Run simulates one network.
func Run(ctx context.Context, options Options) (Result, error) {
	keys, err := newKeyring()
	if err != nil {
		return Result{}, err
	}
	return run(ctx, options, keys)
}

func run(ctx context.Context, options Options, keys *keyring) (Result, error) {
	if err := options.Check(); err != nil {
		return Result{}, err
	}
	n := newNetwork(options, keys, func() bool { return ctx.Err() != nil })
	if err := n.joinAll(); err != nil {
		return Result{}, err
	}
	n.settle()
	result := Result{Subscribers: n.Subscribers, Shape: n.survey().shape(), RequestsPerJoin: float64(n.requests) / float64(n.Subscribers)}
	n.publishCalmly()
	result.CopiesPublisher, result.CopiesBusiest = n.ledger.copies(n.publisher)
	result.Unwanted, result.Spill = n.waste()
	if n.Kill > 0 || n.Leave > 0 || n.Partition > 0 {
		result.Repair = n.breakAndMend()
	}
	problems := append(n.ledger.problems, n.ledger.missing(n.members)...)
	result.Violations, result.Problems = len(problems), problems[:min(len(problems), maxProblems)]
	return result, ctx.Err()
}

func newNetwork(options Options, keys *keyring, cancelled func() bool) *network {
	n := &network{
		Options:   options,
		agenda:    agenda{due: map[time.Duration][]happening{}},
		cancelled: cancelled,
		random:    rand.New(rand.NewPCG(options.Seed, 0)),
		keys:      keys,
		byID:      map[libp2p.ID]*member{},
		ledger:    &ledger{entries: map[uint64]*published{}},
		arrivals:  map[route]time.Duration{},
		broken:    map[route]bool{},
	}
	n.directory = &sharedDirectory{network: n, seats: map[directory.Key]uint64{}, held: map[*member]int{}}
	n.publisher = n.addMember(keys.writer.Feed().Publisher, false)
	n.step(n.publisher, func() {
		n.publisher.Router.OpenFeed(keys.writer.Feed())
		n.publisher.Overlay.Publish(typeName)
	})
	n.directory.putFeed(keys.writer.Feed(), 0)
	if keys.sealed > 0 {
		// A shared keyring's feed has been written to, so this run begins mid-feed.
		n.publish(false)
	}
	return n
}

func (n *network) joinAll() error {
	for range n.Relays {
		m := n.addMember(n.newID(), true)
		if err := n.subscribe(m, n.keys.issuer.Relay(n.keys.space, n.keys.epoch, m.statement.Peer)); err != nil {
			return err
		}
		m.subscribed = false
		n.pass(time.Second)
	}
	type joiner struct {
		want want
		plan credentials.Plan
		// coarsest is the level of its widest seat.
		coarsest int
	}
	joiners := make([]joiner, n.Subscribers)
	for i := range joiners {
		j := &joiners[i]
		j.want = drawWant(n.Workload, n.random)
		var err error
		if j.plan, err = n.keys.plan(j.want.filter()); err != nil {
			return err
		}
		j.coarsest = n.keys.space.Level(slices.MinFunc(j.plan.Clauses[0].Seats, func(a, b credentials.Credential) int {
			return n.keys.space.Level(a) - n.keys.space.Level(b)
		}))
	}
	if n.Order == "finest" {
		slices.SortStableFunc(joiners, func(a, b joiner) int { return cmp.Compare(b.coarsest, a.coarsest) })
	}
	for _, j := range joiners {
		m := n.addMember(n.newID(), false)
		m.want = j.want
		if err := n.subscribe(m, n.keys.readerKeys(j.plan, m.statement.Peer)); err != nil || n.cancelled() {
			return err
		}
		if n.Order != "burst" {
			n.pass(joinInterval)
		}
	}
	return nil
}

func (n *network) subscribe(m *member, keys *wire.ReaderKeys) (err error) {
	m.subscribed = true
	n.step(m, func() { err = m.Subscribe(1, n.keys.space, []*wire.ReaderKeys{keys}, peer.Options{}) })
	return err
}

// settle waits until all are seated and the roots have stopped changing, checks
// the trees, and returns when the last seat found its place.
func (n *network) settle() (seatedAt time.Duration) {
	const poll = 250 * time.Millisecond
	changes, changedAt := n.directory.changes, n.clock
	for limit := n.clock + settleLimit; n.clock < limit && !n.cancelled(); {
		n.pass(poll)
		if seatedAt == 0 && n.seated() {
			seatedAt = n.clock
		}
		if changes != n.directory.changes || seatedAt == 0 {
			changes, changedAt = n.directory.changes, n.clock
		}
		if n.clock-changedAt >= quietTime && n.seated() {
			break
		}
	}
	n.check()
	return cmp.Or(seatedAt, n.clock)
}

func (n *network) publish(calm bool) {
	p := &published{event: drawEvent(n.random), calm: calm, owed: map[*member]bool{}, excused: map[*member]bool{}, copies: map[*member]int{}}
	values, err := n.keys.space.Type.ReadEvent(p.json())
	if err != nil {
		n.ledger.fault("the workload made a bad event: %v", err)
		return
	}
	writer := n.keys.writer
	sealed := writer.Seal(writer.Prepare(values), nil, p.json(), n.now())
	p.seq, n.keys.sealed = sealed.Seq, sealed.Seq
	n.ledger.entries[p.seq], n.ledger.order = p, append(n.ledger.order, p)
	for _, m := range n.members {
		if m.subscribed && !m.dead && m.want.matches(p.event) && m.Ready(1) {
			p.owed[m] = false
		}
	}
	batch := writer.Sign(p.seq-1, []*feed.Event{sealed}, false)
	n.step(n.publisher, func() { n.publisher.Router.Publish(writer.Feed(), batch, nil) })
}

func (n *network) publishCalmly() {
	for _, m := range n.members {
		if m.subscribed && !m.dead && !m.Ready(1) {
			n.ledger.fault("the subscription of member %d is not ready", m.index)
		}
	}
	for range n.Events {
		n.publish(true)
		n.pass(time.Millisecond)
	}
	n.deliver(settleLimit)
}

// deliver waits until nothing is owed, or time is up.
func (n *network) deliver(limit time.Duration) {
	for limit += n.clock; n.clock < limit && !n.cancelled(); {
		if n.pass(time.Second); len(n.ledger.missing(n.members)) == 0 {
			return
		}
	}
}

func (n *network) waste() (unwanted, spill float64) {
	var received, spilt, wanted uint64
	for _, seat := range n.survey().seats {
		if !seat.holder.statement.Relay {
			received, spilt = received+seat.Received, spilt+seat.Spill
		}
	}
	for _, p := range n.ledger.order {
		wanted += uint64(len(p.owed))
	}
	if received == 0 {
		return 0, 0
	}
	return 1 - float64(wanted)/float64(received), float64(spilt) / float64(received)
}

// breakAndMend brings on all the faults at once, with events going out meanwhile.
func (n *network) breakAndMend() *Repair {
	for _, m := range n.members {
		if n.Partition > 0 {
			m.side = n.random.IntN(2)
		}
		switch fate := n.random.Float64(); {
		case !m.subscribed:
		case fate < n.Kill:
			m.dead = true
		case fate < n.Kill+n.Leave:
			m.subscribed = false
			n.step(m, func() { m.Unsubscribe(1) })
		}
	}
	for i := range n.Events {
		n.later((n.Partition+quietTime)*time.Duration(i)/time.Duration(n.Events), func() { n.publish(false) })
	}
	n.pass(n.Partition)
	for _, m := range n.members {
		m.side = 0
	}
	healed := n.clock
	repair := &Repair{Seconds: (n.settle() - healed).Seconds()}
	repair.Shape = n.survey().shape()
	for limit := n.clock + mergeTime; n.Partition > 0 && repair.Roots > repair.RootFloor && n.clock < limit; {
		n.settle()
		repair.Shape = n.survey().shape()
	}
	n.directory.putFeed(n.keys.writer.Feed(), n.keys.sealed)
	n.deliver(gapTime)
	n.publishCalmly()
	repair.Gaps = n.ledger.gaps
	return repair
}
