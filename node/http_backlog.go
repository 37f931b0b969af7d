package node

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

// A backlog holds at most this many envelopes, and this many bytes of events
// unless one alone has more.
const (
	backlogEnvelopes = 16
	backlogBytes     = 1 << 20
)

// A parcel is an envelope on its way to the client.
type parcel struct {
	api.Envelope
	// flushed, if set, is called once this and all before it are on the socket.
	flushed func()
}

func (p parcel) weight() int64 {
	return int64(min(len(p.Data)+len(p.Attrs)+len(p.DataBase64), backlogBytes))
}

// A backlog lets a burst share writes. A client that falls further behind
// holds up its own subscription.
type backlog struct {
	parcels chan parcel
	room    *semaphore.Weighted
}

func newBacklog() backlog {
	return backlog{make(chan parcel, backlogEnvelopes), semaphore.NewWeighted(backlogBytes)}
}

// add waits for room, unless the request ends.
func (b backlog) add(ctx context.Context, p parcel) {
	if b.room.Acquire(ctx, p.weight()) != nil {
		return
	}
	select {
	case b.parcels <- p:
	case <-ctx.Done():
	}
}

// written gives back a parcel's room.
func (b backlog) written(p parcel) { b.room.Release(p.weight()) }
