package dissemination

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
)

// An outbox collects the actions for the next Drain, and counts the frames that are dropped.
type outbox struct {
	actions []Action
	drops   *drops.Counter
}

func (o *outbox) emit(a Action) { o.actions = append(o.actions, a) }

func (o *outbox) take() []Action {
	actions := o.actions
	o.actions = nil
	return actions
}

// sendOn sends a message on a link.
func (o *outbox) sendOn(end link.End, m feed.Message) {
	end.Address(m.Frame)
	o.Send(end.Peer, nil, m)
}

// breakLink counts a frame that no honest peer sends, and gives up the link that it came on.
func (o *outbox) breakLink(end link.End, reason drops.Reason) {
	o.drops.Add(reason)
	o.emit(Broken{End: end})
}

func (o *outbox) derive(id uint64, f *feed.Feed, tokens []string) {
	o.emit(Derive{ID: id, Feed: f, Tokens: tokens})
}

// Send implements recovery.Output.
func (o *outbox) Send(to peer.ID, contact []byte, m feed.Message) {
	o.emit(Send{To: to, Contact: contact, Message: m})
}

// FetchBatches implements recovery.Output.
func (o *outbox) FetchBatches(id uint64, f *feed.Feed, after uint64, since time.Time) {
	o.emit(Fetch{ID: id, Feed: f, After: after, Since: since})
}

// FetchBody implements recovery.Output.
func (o *outbox) FetchBody(id uint64, f *feed.Feed, seq uint64) {
	o.emit(Fetch{ID: id, Feed: f, Seq: seq})
}

// List implements recovery.Output.
func (o *outbox) List(id uint64, query feed.Query) { o.emit(List{ID: id, Query: query}) }
