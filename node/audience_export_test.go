package node

import (
	"context"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// AudienceThen is Audience, and runs f between reading the list and sealing.
func AudienceThen(f func()) PublishOption {
	return func(o *publishOptions) {
		o.audience = func(ctx context.Context, p *publisher) (sealer, error) {
			defer f()
			return currentAudience(ctx, p)
		}
	}
}

// Unwrap opens a wrap's audience part with the node's own key.
func (n *Node) Unwrap(f *feed.Feed, w *feed.Wrap) ([]byte, error) {
	return n.openAudience(f, w.Audience)
}
