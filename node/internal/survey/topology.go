package survey

import (
	"cmp"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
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
}

// A Surveyor draws the trees as one node sees them, and answers observers who ask.
type Surveyor struct {
	cfg     Config
	crawler *Crawler
}

// Start starts to answer observers.
func Start(cfg Config) *Surveyor {
	s := &Surveyor{cfg: cfg}
	s.crawler = NewCrawler(cfg.Gate, cfg.Drops, s.startingPoints)
	var shared func() []*wire.SharedSeat
	if cfg.ShareLinks {
		shared = s.ownLinks
	}
	Answer(cfg.Gate, cfg.Drops, shared)
	return s
}

// Topology returns the node's own part of the trees. An observer first asks all others for theirs.
func (s *Surveyor) Topology() report.Topology {
	snapshot := s.cfg.Membership.Current()
	self := snapshot.Statement
	topology := report.Topology{Scope: report.ScopeNode}
	var crawled Result
	if self.Observer {
		crawled = s.crawler.Survey(s.cfg.Tasks.Running())
		topology.Scope, topology.Partial = report.ScopeShared, crawled.Partial
	}
	own := s.cfg.Driver.Describe()
	seats, publishers := own.Seats, own.Publishers

	drawn := sketch{
		spaces: snapshot.Spaces, own: seats,
		seats: map[link.Seat]*sketchedSeat{}, members: map[peer.ID]*cert.Member{self.Peer: self},
	}
	reports := append([]Report{{Member: self, Seats: s.describe(seats)}}, crawled.Reports...)
	for _, r := range reports {
		drawn.addSeats(r)
	}
	seated, published := map[string]bool{}, map[string]bool{}
	for _, seat := range seats {
		if local := drawn.seats[seat.ID]; local != nil {
			local.Local, local.Credential, local.Received = true, seat.Label, new(seat.Received)
		}
		seated[seat.Space.Type.Name] = true
	}
	for _, r := range reports {
		drawn.addChildren(r)
	}
	for _, seat := range seats {
		drawn.addAncestors(seat)
	}
	for _, p := range publishers {
		if p.Feed != nil {
			published[p.Type] = true
			topology.AddPublisher(report.Publisher{
				Type: p.Type, Peer: self.Peer.String(), Name: self.Name, Published: new(p.Last), Local: true,
			})
		}
	}
	// An observer shows all that the directory has, and any other node only what touches its own part.
	for _, record := range s.cfg.Driver.Directory.Records() {
		author, root, feed := record.Author, record.Root, record.Feed
		drawn.members[author.Peer] = cmp.Or(drawn.members[author.Peer], author)
		switch {
		case author.Peer == self.Peer:
		case feed != nil && feed.Live(s.cfg.Tasks.Clock.Now()) && (self.Observer || seated[feed.Type]):
			topology.AddPublisher(report.Publisher{Type: feed.Type, Peer: author.Peer.String(), Name: author.Name})
		case root != nil && root.Request != nil:
			id := link.Seat(root.Request.GetSeat())
			if self.Observer || published[root.Tree().Type] || drawn.seats[id] != nil {
				drawn.add(root.Tree(), id, author.Peer, 0)
			}
		}
	}
	for _, r := range reports {
		drawn.addParents(r)
	}
	drawn.finish(&topology, s.cfg.Gate.Member)
	return topology
}

// startingPoints returns where a crawl begins: at every root, and the node's own neighbours.
func (s *Surveyor) startingPoints() (points []*wire.Neighbour) {
	for _, record := range s.cfg.Driver.Directory.Records() {
		if root := record.Root; root != nil && root.Request != nil {
			points = append(points, &wire.Neighbour{Peer: []byte(root.Peer), Contact: root.Request.GetContact()})
		}
	}
	return append(points, Neighbours(s.ownLinks())...)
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
