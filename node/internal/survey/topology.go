package survey

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/recent"
	"github.com/hedgerow-p2p/hedgerow/internal/trouble"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/driver"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// Config is what a Surveyor needs.
type Config struct {
	Tasks      *task.Group
	Drops      *drops.Counter
	Gate       *p2p.Gate
	Membership *membership.Membership
	Driver     *driver.Driver
	// ShareLinks tells observers who the node's parents and children are.
	ShareLinks bool
	// CallKeyServers says how each key server answered before the context ended.
	CallKeyServers func(context.Context) []report.KeyServer
}

// roundLife is the least time from the start of one round of calls to that of the next.
const roundLife = 2 * time.Second

// A round is what came of calling all whom the node draws or depends on.
type round struct {
	Result
	keyServers []report.KeyServer
	relays     []report.Relay
}

// A Surveyor draws the trees as one node sees them, and answers observers who ask.
type Surveyor struct {
	cfg    Config
	rounds recent.Value[round]
}

// Start starts to answer observers.
func Start(cfg Config) *Surveyor {
	s := &Surveyor{cfg: cfg}
	s.rounds = recent.Value[round]{Fetch: s.callAll, Go: cfg.Tasks.Go, Life: roundLife}
	var shared func() []*wire.SharedSeat
	if cfg.ShareLinks {
		shared = s.ownLinks
	}
	Answer(cfg.Gate, cfg.Drops, shared)
	return s
}

// Survey returns the node's part of the trees, and who does not answer. An observer's has all that others share.
func (s *Surveyor) Survey() trouble.Calls {
	r := s.rounds.Get(s.cfg.Tasks.Running())
	own := s.cfg.Driver.Describe()
	records := s.recordsToShow(own)
	trees := s.draw(own, records, r.Result)
	if s.cfg.Membership.Current().Statement.Observer {
		trees.Scope = report.ScopeShared
	}
	calls := trouble.Calls{Trees: trees, KeyServers: r.keyServers, Relays: r.relays}
	for _, record := range records {
		if r.NoWay[record.Author.Peer] {
			calls.NoWay = append(calls.NoWay, record.Author.Name)
		}
	}
	return calls
}

// Local returns only the node's own seats and feeds.
func (s *Surveyor) Local() report.Topology {
	local := report.Merge(s.draw(s.cfg.Driver.Describe(), nil, Result{}))
	local.Scope = report.ScopeNode
	return local
}

func (s *Surveyor) draw(own driver.Description, records []*directory.Record, crawled Result) report.Topology {
	snapshot := s.cfg.Membership.Current()
	self := snapshot.Statement
	topology := report.Topology{Scope: report.ScopeNode, Partial: crawled.Partial}
	for _, p := range own.Publishers {
		if p.Feed != nil {
			topology.AddPublisher(report.Publisher{
				Type: p.Type, Peer: self.Peer.String(), Name: self.Name, Published: new(p.Last), Local: true,
			})
		}
	}
	reports := append([]Report{{Member: self, Seats: s.describe(own.Seats)}}, crawled.Reports...)
	drawn := newSketch(snapshot.Spaces, own.Seats, reports)
	for _, record := range records {
		author := record.Author
		drawn.members[author.Peer] = cmp.Or(drawn.members[author.Peer], author)
		if root := record.Root; root != nil {
			drawn.add(root.Tree(), link.Seat(root.Request.GetSeat()), author.Peer, 0)
			continue
		}
		topology.AddPublisher(report.Publisher{
			Type: record.Feed.Type, Peer: author.Peer.String(), Name: author.Name, Unreachable: crawled.Unreachable[author.Peer],
		})
	}
	for _, r := range reports {
		drawn.addParents(r)
	}
	drawn.finish(&topology, s.cfg.Gate.Member, crawled.Unreachable)
	return topology
}

// recordsToShow returns the directory's roots and live feeds of other members. An observer shows them all, and any
// other node those that touch its own part.
func (s *Surveyor) recordsToShow(own driver.Description) (shown []*directory.Record) {
	seated, published, above := map[string]bool{}, map[string]bool{}, map[link.Seat]bool{}
	for _, seat := range own.Seats {
		seated[seat.Space.Type.Name] = true
		for _, id := range seat.Path {
			above[link.Seat(id)] = true
		}
	}
	for _, p := range own.Publishers {
		published[p.Type] = p.Feed != nil
	}
	self, bulletin := s.cfg.Membership.Current().Statement, s.cfg.Membership.Bulletin()
	for _, record := range s.cfg.Driver.Directory.Records() {
		var show bool
		_, revoked := bulletin.Revoked[record.Author.Peer]
		switch root, feed := record.Root, record.Feed; {
		case record.Author.Peer == self.Peer, revoked:
		case feed != nil && feed.Live(s.cfg.Tasks.Clock.Now()):
			show = self.Observer || seated[feed.Type]
		case root != nil && root.Request != nil:
			show = self.Observer || published[root.Tree().Type] || above[link.Seat(root.Request.GetSeat())]
		}
		if show {
			shown = append(shown, record)
		}
	}
	return shown
}

// callAll makes all its calls at once, so that the silent ones do not add up.
func (s *Surveyor) callAll() (r round) {
	running := s.cfg.Tasks.Running()
	ctx, cancel := context.WithTimeout(running, askTimeout)
	defer cancel()
	var calls sync.WaitGroup
	calls.Go(func() { r.keyServers = s.cfg.CallKeyServers(ctx) })
	calls.Go(func() { r.relays = s.cfg.Driver.CallRelays(ctx) })
	observer := s.cfg.Membership.Current().Statement.Observer
	r.Result = NewCrawler(s.cfg.Gate, s.cfg.Drops).Crawl(running, s.startingPoints(observer), observer)
	calls.Wait()
	if running.Err() != nil {
		return round{} // It is this node that has stopped, and not the others.
	}
	return r
}

// startingPoints returns the members on record that the node shows, since a record outlives a crash by minutes.
// Its links notice a dead neighbour by themselves, so it calls those only as an observer, for their links.
func (s *Surveyor) startingPoints(observer bool) (points []*wire.Neighbour) {
	own := s.cfg.Driver.Describe()
	for _, record := range s.recordsToShow(own) {
		point := &wire.Neighbour{Peer: []byte(record.Author.Peer)}
		if record.Root != nil {
			point.Contact = record.Root.Request.GetContact()
		} else {
			point.Contact = record.Feed.Contact
		}
		points = append(points, point)
	}
	if observer {
		points = append(points, Neighbours(s.describe(own.Seats))...)
	}
	return points
}

func (s *Surveyor) ownLinks() []*wire.SharedSeat { return s.describe(s.cfg.Driver.Describe().Seats) }

// describe leaves out the seats' credentials, which no other member may learn.
func (s *Surveyor) describe(seats []member.SeatInfo) []*wire.SharedSeat {
	neighbour := func(r overlay.Relative) *wire.Neighbour {
		return &wire.Neighbour{Seat: uint64(r.Seat), Peer: []byte(r.End.Peer), Contact: s.cfg.Driver.ContactOf(r.End.Peer)}
	}
	described := make([]*wire.SharedSeat, len(seats))
	for i, seat := range seats {
		shared := &wire.SharedSeat{Type: seat.Space.Type.Name, Dimension: uint32(seat.Credential.Dimension), Seat: uint64(seat.ID)}
		if seat.Parent.Seat != 0 {
			shared.Parent = neighbour(seat.Parent)
		} else {
			shared.Searching = !seat.Root
		}
		for _, child := range seat.Children {
			shared.Children = append(shared.Children, neighbour(child))
		}
		described[i] = shared
	}
	return described
}
