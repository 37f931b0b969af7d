package survey

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// The bounds of one crawl.
const (
	maxPeers     = 2048
	maxBytes     = 16 << 20
	asksAtOnce   = 16
	crawlTimeout = 10 * time.Second
	// resultLife is how long the result of a crawl is given in place of another.
	resultLife = 2 * time.Second
)

// A Report is one member's answer. Only Member is vouched for.
type Report struct {
	Member *cert.Member
	// Seats is empty if the member withholds its links.
	Seats []*wire.SharedSeat
}

// A Result is what a crawl found. It is shared, so nobody may change it.
type Result struct {
	// Reports are in the order of their peer ids.
	Reports []Report
	// Partial is set if a bound cut the crawl short.
	Partial bool
}

// A Crawler surveys the network for an observer. It is safe for concurrent use.
type Crawler struct {
	gate  *p2p.Gate
	drops *drops.Counter
	start func() []*wire.Neighbour
	// maxPeers is lower in tests.
	maxPeers int

	mu      sync.Mutex
	last    Result
	expires time.Time
}

// NewCrawler returns a crawler that sets out from the peers that start returns.
func NewCrawler(gate *p2p.Gate, counter *drops.Counter, start func() []*wire.Neighbour) *Crawler {
	return &Crawler{gate: gate, drops: counter, start: start, maxPeers: maxPeers}
}

// Survey returns a recent result, and crawls if there is none. Callers share a
// crawl, so ctx should be the observer's life and not that of one request.
func (c *Crawler) Survey(ctx context.Context) Result {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().After(c.expires) {
		c.last = c.crawl(ctx)
		c.expires = time.Now().Add(resultLife)
	}
	return c.last
}

func (c *Crawler) crawl(ctx context.Context) Result {
	ctx, cancel := context.WithTimeout(ctx, crawlTimeout)
	defer cancel()
	type answer struct {
		member *cert.Member
		links  *wire.SharedLinks
		err    error
	}
	var (
		result       Result
		asking, size int
		answers      = make(chan answer)
		next         = frontier{seen: map[peer.ID]bool{c.gate.Host().ID(): true}, room: c.maxPeers}
	)
	next.add(c.start()...)
	for {
		for ; len(next.queue) > 0 && asking < asksAtOnce && size < maxBytes && ctx.Err() == nil; asking++ {
			neighbour := next.pop()
			go func() {
				member, links, err := c.ask(ctx, peer.ID(neighbour.GetPeer()), neighbour.GetContact())
				answers <- answer{member, links, err}
			}()
		}
		if asking == 0 {
			break
		}
		a := <-answers
		asking--
		if a.err != nil {
			if !c.drops.AddError(a.err) {
				c.drops.Add(drops.Unreachable)
			}
			continue
		}
		size += proto.Size(a.links)
		result.Reports = append(result.Reports, Report{Member: a.member, Seats: a.links.GetSeats()})
		result.Partial = result.Partial || a.links.GetPartial()
		next.add(Neighbours(a.links.GetSeats())...)
	}
	result.Partial = result.Partial || next.overflowed || len(next.queue) > 0 || ctx.Err() != nil
	slices.SortFunc(result.Reports, func(a, b Report) int { return cmp.Compare(a.Member.Peer, b.Member.Peer) })
	return result
}

func (c *Crawler) ask(ctx context.Context, id peer.ID, contact []byte) (*cert.Member, *wire.SharedLinks, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	c.gate.Learn(id, contact)
	s, err := c.gate.Host().NewStream(ctx, id, wire.SurveyProtocol)
	if err != nil {
		return nil, nil, err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { _ = s.Reset() })()
	links := new(wire.SharedLinks)
	if err := wire.Read(s, links, wire.MaxSharedLinks); err != nil {
		return nil, nil, err
	}
	member := c.gate.Member(id)
	if member == nil {
		return nil, nil, drops.Expired
	}
	return member, links, check(member, links)
}

// check refuses what no honest member says.
func check(member *cert.Member, links *wire.SharedLinks) error {
	for _, seat := range links.GetSeats() {
		if !slices.Contains(member.SeatTypes, seat.GetType()) {
			return fmt.Errorf("%w: a seat in a type that is not granted", drops.NotPermitted)
		}
	}
	for _, neighbour := range Neighbours(links.GetSeats()) {
		if _, err := peer.IDFromBytes(neighbour.GetPeer()); err != nil {
			return fmt.Errorf("%w: %w", drops.Malformed, err)
		}
	}
	return nil
}

// Neighbours returns the parents and children of seats.
func Neighbours(seats []*wire.SharedSeat) []*wire.Neighbour {
	var all []*wire.Neighbour
	for _, seat := range seats {
		if parent := seat.GetParent(); parent != nil {
			all = append(all, parent)
		}
		all = append(all, seat.GetChildren()...)
	}
	return all
}

// A frontier queues each peer once, while there is room.
type frontier struct {
	queue      []*wire.Neighbour
	seen       map[peer.ID]bool
	room       int
	overflowed bool
}

func (f *frontier) add(neighbours ...*wire.Neighbour) {
	for _, neighbour := range neighbours {
		switch id := peer.ID(neighbour.GetPeer()); {
		case f.seen[id]:
		case f.room == 0:
			f.overflowed = true
		default:
			f.seen[id], f.queue = true, append(f.queue, neighbour)
			f.room--
		}
	}
}

func (f *frontier) pop() *wire.Neighbour {
	first := f.queue[0]
	f.queue = f.queue[1:]
	return first
}
