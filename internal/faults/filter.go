package faults

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
)

// A Filter sees each link frame that a node is about to send, and reports
// whether it is lost. It runs under the node's lock, so it must not block or
// call the node, and it must leave the message unchanged.
type Filter func(to peer.ID, m feed.Message) (lost bool)

// Drop returns a value for [env.Env.WrapSender] that discards the frames which lost picks.
func Drop(lost Filter) func(env.Sender) env.Sender {
	return func(send env.Sender) env.Sender {
		return func(to peer.ID, contact []byte, m feed.Message) {
			if !lost(to, m) {
				send(to, contact, m)
			}
		}
	}
}
