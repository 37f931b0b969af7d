package recovery

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// listCost is how many pulls one page counts as, against its asker's allowance.
const listCost = 8

// A listAsker is a peer that waits for a page, and the id of its List.
type listAsker struct {
	peer peer.ID
	list uint64
}

// OnList answers a List, once the disk has been read.
func (r *Responder) OnList(from peer.ID, list *wire.List) {
	if !r.charge(from, listCost) {
		return
	}
	asker := listAsker{from, list.GetId()}
	query := feed.Query{
		Type: list.GetType(), Publisher: peer.ID(list.GetPublisher()),
		From: time.Unix(0, list.GetFromNs()), Newest: list.GetNewest(),
	}
	if !r.relay && (query.Newest || query.Publisher != r.self) {
		r.sendPage(asker, &feed.Page{})
	} else if id, allowed := r.startRead(from); allowed {
		r.listing[id] = asker
		r.out.List(id, query)
	}
}

// Listed takes the page that the disk has given. If the read failed, page is nil and the asker gets no answer, since an
// empty page would say that there are no such feeds.
func (r *Responder) Listed(id uint64, page *feed.Page) {
	asker := r.listing[id]
	delete(r.listing, id)
	r.peers.use(asker.peer).fetching--
	if page != nil {
		r.sendPage(asker, page)
	}
}

func (r *Responder) sendPage(to listAsker, page *feed.Page) {
	frame := &wire.Frame{Body: &wire.Frame_Listing{Listing: &wire.Listing{List: to.list}}}
	r.out.Send(to.peer, nil, feed.Message{Frame: frame, Page: page})
}

// A List without an answer is sent again after firstListPause. That doubles, up to maxRoundPause.
const firstListPause = 250 * time.Millisecond

// A listRequest is a List that has been sent.
type listRequest struct {
	to    peer.ID
	query feed.Query
	sent  time.Time
	// take is given the page, and its feeds as the catalog has them.
	take func(page *feed.Page, feeds []*catalog.Feed)
}

// A listPace spaces the Lists that go to one keeper for one purpose.
type listPace struct {
	pause time.Duration
	next  time.Time
}

// due reports whether to send a List now, and notes that it will be.
func (p *listPace) due(now time.Time) bool {
	if now.Before(p.next) {
		return false
	}
	p.pause = min(max(2*p.pause, firstListPause), maxRoundPause)
	p.next = now.Add(p.pause)
	return true
}

func (p *Puller) sendList(to link.RecoveryPeer, query feed.Query, take func(*feed.Page, []*catalog.Feed)) {
	list := &wire.List{Id: p.random.Uint64(), Type: query.Type, Publisher: []byte(query.Publisher), Newest: query.Newest}
	if !query.Newest {
		list.FromNs = query.From.UnixNano()
	}
	p.lists[list.GetId()] = &listRequest{to: to.Peer, query: query, sent: p.clock.Now, take: take}
	p.peers.noteAsked(to.Peer)
	p.out.Send(to.Peer, to.Contact, feed.Message{Frame: &wire.Frame{Body: &wire.Frame_List{List: list}}})
}

// OnListing takes the answer to a List, and adds its feeds to the catalog.
func (p *Puller) OnListing(from peer.ID, m feed.Message) {
	id := m.Frame.GetListing().GetList()
	sent := p.lists[id]
	if sent == nil || sent.to != from {
		p.drops.Add(drops.Stray)
		return
	}
	delete(p.lists, id)
	if !answers(m.Page, sent.query) {
		p.drops.Add(drops.Malformed)
		return
	}
	feeds := make([]*catalog.Feed, len(m.Page.Feeds))
	for i, listed := range m.Page.Feeds {
		feeds[i] = p.catalog.Learn(listed.Feed, p.clock.Now)
		feeds[i].NoteListed(from, listed.Head)
	}
	sent.take(m.Page, feeds)
}

// answers reports whether a page is one that a query asks for. Its feeds must ascend, and a page that promises more
// must itself get further. Since publishers have signed all the feeds, no keeper can then go on for ever.
func answers(page *feed.Page, query feed.Query) bool {
	publisher, started := query.Publisher, query.From
	for i, f := range page.Feeds {
		inOrder := f.Publisher > publisher
		if !query.Newest {
			inOrder = f.Publisher == publisher && (i == 0 || (f.Started.After(started) && f.Started.After(query.From)))
		}
		if !inOrder || f.Type != query.Type {
			return false
		}
		publisher, started = f.Publisher, f.Started
	}
	return !page.More || publisher > query.Publisher || started.After(query.From)
}
