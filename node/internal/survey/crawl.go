package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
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
)

// A Report is one member's answer. Only Member is vouched for.
type Report struct {
	Member *cert.Member
	// Seats is empty if the member withholds its links.
	Seats []*wire.SharedSeat
}

// A Result is what a crawl found.
type Result struct {
	// Reports are in the order of their peer ids.
	Reports []Report
	// Unreachable has the members that did not answer a greeting, and NoWay those that there was no way to greet.
	Unreachable, NoWay map[peer.ID]bool
	// Partial is set if a bound cut the crawl short.
	Partial bool
}

// A Crawler calls members, and for an observer follows their links.
type Crawler struct {
	gate  *p2p.Gate
	drops *drops.Counter
	// maxPeers is lower in tests.
	maxPeers int
}

// NewCrawler returns a crawler that calls through gate.
func NewCrawler(gate *p2p.Gate, counter *drops.Counter) *Crawler {
	return &Crawler{gate: gate, drops: counter, maxPeers: maxPeers}
}

// An answer is what came of calling one member.
type answer struct {
	peer peer.ID
	// err is why it could not be greeted.
	err error
	// member and links are set if it was asked for its links, and gave good ones.
	member *cert.Member
	links  *wire.SharedLinks
}

// Crawl calls the members in start. With followLinks it asks each for its links, and calls those too.
func (c *Crawler) Crawl(ctx context.Context, start []*wire.Neighbour, followLinks bool) Result {
	ctx, cancel := context.WithTimeout(ctx, crawlTimeout)
	defer cancel()
	var (
		result       = Result{Unreachable: map[peer.ID]bool{}, NoWay: map[peer.ID]bool{}}
		asking, size int
		answers      = make(chan answer)
		next         = frontier{seen: map[peer.ID]bool{c.gate.Host().ID(): true}, room: c.maxPeers}
	)
	next.add(start...)
	for {
		for ; len(next.queue) > 0 && asking < asksAtOnce && size < maxBytes && ctx.Err() == nil; asking++ {
			neighbour := next.pop()
			go func() { answers <- c.call(ctx, neighbour, followLinks) }()
		}
		if asking == 0 {
			break
		}
		a := <-answers
		asking--
		switch {
		case errors.Is(a.err, p2p.ErrNoWay):
			result.NoWay[a.peer] = true
		case errors.Is(a.err, p2p.ErrSilent) && ctx.Err() == nil: // The end of the crawl may have cut the call short.
			result.Unreachable[a.peer] = true
		}
		if a.links == nil {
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

func (c *Crawler) call(ctx context.Context, neighbour *wire.Neighbour, forLinks bool) answer {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	id, question := peer.ID(neighbour.GetPeer()), protocol.ID(wire.HelloProtocol)
	if forLinks {
		question = wire.SurveyProtocol
	}
	c.gate.Learn(id, neighbour.GetContact())
	s, err := c.gate.Call(ctx, id, question)
	if err != nil {
		return answer{peer: id, err: err}
	}
	defer s.Close()
	if !forLinks {
		return answer{peer: id}
	}
	defer context.AfterFunc(ctx, func() { _ = s.Reset() })()
	member, links, err := c.readLinks(id, s)
	if err != nil {
		c.drops.AddError(err)
		return answer{peer: id}
	}
	return answer{peer: id, member: member, links: links}
}

func (c *Crawler) readLinks(id peer.ID, s network.Stream) (*cert.Member, *wire.SharedLinks, error) {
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
