package sim

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/faults"
)

const (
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

	// leaveTime outlasts a seat's wait for its children to move.
	leaveTime = 6 * time.Second

	maxProblems = 10
)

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
	// Delivery covers all the events of the run.
	Delivery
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
	keys, err := newKeyCache()
	if err != nil {
		return Result{}, err
	}
	return run(ctx, options, keys)
}

func run(ctx context.Context, options Options, keys *keyCache) (Result, error) {
	if err := options.Check(); err != nil {
		return Result{}, err
	}
	n := newNetwork(options, keys, func() bool { return ctx.Err() != nil })
	n.link(n.addPublisher(keys.publisher))
	if err := n.joinAll(); err != nil {
		return Result{}, err
	}
	n.settle()
	result := Result{Subscribers: n.Subscribers, Shape: n.survey().shape(), RequestsPerJoin: float64(n.requests) / float64(n.Subscribers)}
	if n.Duration > 0 || n.Loss > 0 || n.Churn > 0 {
		n.publishSteadily()
	} else {
		n.publishCalmly()
	}
	result.CopiesPublisher, result.CopiesBusiest = n.ledger.copies(n.publishers[0])
	result.Unwanted, result.Spill = n.waste()
	if n.Kill > 0 || n.Leave > 0 || n.Partition > 0 {
		result.Repair = n.breakAndMend()
	}
	result.Delivery = n.measure()
	problems := append(n.ledger.problems, n.missing()...)
	result.Violations, result.Problems = len(problems), problems[:min(len(problems), maxProblems)]
	return result, ctx.Err()
}

func newNetwork(options Options, keys *keyCache, cancelled func() bool) *network {
	n := &network{
		Options:   options,
		agenda:    agenda{due: map[time.Duration][]happening{}},
		cancelled: cancelled,
		random:    rand.New(rand.NewPCG(options.Seed, 0)),
		chance:    rand.New(rand.NewPCG(options.Seed, 2)),
		jitter:    rand.New(rand.NewPCG(options.Seed, 4)),
		keys:      keys,
		patterns:  keys.bare,
		keyServer: keyServer{calendar: credentials.Calendar{Length: time.Hour}, bulletin: &cert.Bulletin{}},
		byID:      map[libp2p.ID]*host{},
		ledger:    &ledger{streams: map[feed.ID]*stream{}},
		lossy:     options.Loss > 0,
		channels:  map[route]*faults.Channel{},
		broken:    map[route]bool{},
	}
	if options.Workload == grantsWorkload {
		n.patterns = keys.granted
	}
	if options.weigh {
		n.meter.encoders = map[route]*feed.Encoder{}
	}
	n.directory = &sharedDirectory{network: n, seats: map[directory.Key]uint64{}, held: map[*host]int{}}
	return n
}

func (n *network) joinAll() error {
	for range n.Relays {
		n.addRelay(n.newID())
		n.pass(time.Second)
	}
	type joiner struct {
		want want
		// coarsest is the level of its widest seat.
		coarsest int
	}
	joiners := make([]joiner, n.Subscribers)
	for i := range joiners {
		j := &joiners[i]
		j.want = drawWant(n.Workload, n.random)
		plan, err := n.patterns.plan(j.want)
		if err != nil {
			return err
		}
		j.coarsest = n.keys.space.Level(slices.MinFunc(plan.Clauses[0].Seats, func(a, b credentials.Credential) int {
			return n.keys.space.Level(a) - n.keys.space.Level(b)
		}))
	}
	if n.Order == "finest" {
		slices.SortStableFunc(joiners, func(a, b joiner) int { return cmp.Compare(b.coarsest, a.coarsest) })
	}
	for _, j := range joiners {
		if n.cancelled() {
			break
		}
		n.subscribe(n.addMember(n.newID(), false), &subscription{wants: []want{j.want}})
		if n.Order != "burst" {
			n.pass(joinInterval)
		}
	}
	return nil
}

// settle waits until all are seated and the roots have stopped changing, checks
// the trees, and returns when the last seat found its place. Loss pauses meanwhile,
// since under it some seat of a large network is always on the move.
func (n *network) settle() (seatedAt time.Duration) {
	n.lossy = false
	defer func() { n.lossy = n.Loss > 0 }()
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

func (n *network) publishOne(calm bool) {
	n.publish(n.publishers[0], []event{drawEvent(n.random)}, n.Payload, calm)
}

func (n *network) publishCalmly() {
	for _, s := range n.subscriptions {
		if s.live() && !s.core.Ready() {
			n.ledger.fault("the subscription of member %d is not ready", s.holder.index)
		}
	}
	n.meter.running = true
	for range n.Events {
		n.publishOne(n.Loss == 0)
		n.pass(time.Millisecond)
	}
	n.deliver(settleLimit)
}

// publishSteadily spreads the events over some time, in which subscribers come and go.
func (n *network) publishSteadily() {
	duration := cmp.Or(n.Duration, defaultDuration)
	for i := range n.Events {
		n.later(duration*time.Duration(i)/time.Duration(n.Events), func() { n.publishOne(n.Loss == 0 && n.Churn == 0) })
	}
	for i := range int(n.Churn * float64(n.Subscribers) * duration.Seconds()) {
		n.later(time.Duration(n.chance.Int64N(int64(duration))), func() { n.replace(i%2 == 0) })
	}
	n.meter.running = true
	n.pass(duration)
	n.deliver(settleLimit)
}

// replace has a subscriber die or leave, and a new one join.
func (n *network) replace(kill bool) {
	s := n.subscriptions[n.chance.IntN(len(n.subscriptions))]
	for !s.live() {
		s = n.subscriptions[n.chance.IntN(len(n.subscriptions))]
	}
	if kill {
		s.holder.dead = true
	} else {
		n.unsubscribe(s)
		n.later(leaveTime, func() { s.holder.dead = true })
	}
	n.subscribe(n.addMember(n.newID(), false), &subscription{wants: []want{drawWant(n.Workload, n.chance)}})
}

// deliver waits until nothing is owed, or time is up. The meter stops after a
// second, or it would measure the wait for the last straggler.
func (n *network) deliver(limit time.Duration) {
	for limit += n.clock; n.clock < limit && !n.cancelled(); {
		n.pass(time.Second)
		n.meter.running = false
		if len(n.missing()) == 0 {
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
		for s, came := range p.owed {
			if came && s.live() {
				wanted++
			}
		}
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
			n.move(m, n.random.IntN(2))
		}
		switch fate := n.random.Float64(); {
		case !slices.ContainsFunc(m.subscriptions, (*subscription).live):
		case fate < n.Kill:
			m.dead = true
		case fate < n.Kill+n.Leave:
			n.unsubscribe(m.subscriptions[0])
		}
	}
	for i := range n.Events {
		n.later((n.Partition+quietTime)*time.Duration(i)/time.Duration(n.Events), func() { n.publishOne(false) })
	}
	n.meter.running = true
	n.pass(n.Partition)
	n.later(quietTime, func() { n.meter.running = false })
	for _, m := range n.members {
		n.move(m, 0)
	}
	healed := n.clock
	repair := &Repair{Seconds: (n.settle() - healed).Seconds()}
	repair.Shape = n.survey().shape()
	for limit := n.clock + mergeTime; n.Partition > 0 && repair.Roots > repair.RootFloor && n.clock < limit; {
		n.settle()
		repair.Shape = n.survey().shape()
	}
	n.deliver(gapTime)
	n.publishCalmly()
	repair.Gaps = n.ledger.gaps
	return repair
}
