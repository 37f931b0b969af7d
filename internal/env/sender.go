package env

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// A Sender queues a link frame for a peer, whose contact may be nil. It must not
// block, call the node or change the message.
type Sender func(to peer.ID, contact []byte, m feed.Message)
