package faults

import (
	"context"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// A Filter sees each link frame that a node is about to send, and reports
// whether it is lost. It runs under the node's lock, so it must not block or
// call the node, and it must leave the message unchanged.
type Filter func(to peer.ID, m feed.Message) (lost bool)

type filterKey struct{}

// WithFilter returns a context that makes node.Open start a node with f.
func WithFilter(ctx context.Context, f Filter) context.Context {
	return context.WithValue(ctx, filterKey{}, f)
}

// FilterOf returns the filter in ctx, or else one that loses nothing.
func FilterOf(ctx context.Context) Filter {
	if f, _ := ctx.Value(filterKey{}).(Filter); f != nil {
		return f
	}
	return func(peer.ID, feed.Message) bool { return false }
}
