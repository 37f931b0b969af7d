package service

import (
	"bytes"
	"testing"

	ma "github.com/multiformats/go-multiaddr"
)

func TestRootRecordFollowsTheContact(t *testing.T) {
	simulate(t, func(t *testing.T, n *testNetwork) {
		server := n.start("server")
		ann := n.start("ann", server)
		ann.put(ann.root(0))
		first := ann.cfg.Gate.Contact()

		n.check(ann.bare.Network().Listen(ma.StringCast("/ip4/127.0.0.1/udp/4100/quic-v1")))
		n.eventually("the contact changes", func() bool { return !bytes.Equal(ann.cfg.Gate.Contact(), first) })
		n.check(ann.Sync(n.ctx))
		n.eventually("the record has the new contact", func() bool {
			return bytes.Equal(server.told(ann, 0).Root.Request.GetContact(), ann.cfg.Gate.Contact())
		})
	})
}
