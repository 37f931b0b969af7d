// Package bulletins spreads a key server's bulletin, and acts on those that it is brought. The [Publisher] puts each new
// one in the directory. After a move, the [Announcer] takes it to the members in the [AddressBook], which cannot find
// the directory any more. The [Receiver] handles the bulletins that members bring.
package bulletins

import (
	"context"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/directory/service"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// A Publisher keeps the latest bulletin on record in the directory, and makes the server itself obey it. It is for one
// goroutine.
type Publisher struct {
	self      peer.ID
	gate      *p2p.Gate
	directory *service.Service
	monitor   *fault.Monitor

	// published is the bulletin that is on record, and statement the server's own at the time.
	published *cert.Bulletin
	statement *wire.Signed
}

// NewPublisher returns a Publisher for the key server whose peer id is self.
func NewPublisher(self peer.ID, gate *p2p.Gate, directory *service.Service, monitor *fault.Monitor) *Publisher {
	return &Publisher{self: self, gate: gate, directory: directory, monitor: monitor}
}

// Publish puts a bulletin on record, unless it is there already. A record carries the statement of the server that
// made it, and expires with that, so it is also renewed whenever the server's statement is.
func (p *Publisher) Publish(ctx context.Context, b *cert.Bulletin, statement *wire.Signed) {
	if b == p.published && statement == p.statement {
		return
	}
	p.published, p.statement = b, statement
	if _, err := p.directory.BeginBulletin(b.Signed).Wait(ctx); err != nil && ctx.Err() == nil {
		p.published = nil // The next call tries again.
		p.monitor.Report(err)
	}
	p.gate.Revoke(b.Revoked)
	// The key servers exchange directory records with each other.
	p.directory.SetBootstrap(otherServers(b, p.self))
}

// otherServers returns the addresses of each key server in a bulletin, except self and any that has no address.
func otherServers(b *cert.Bulletin, self peer.ID) (others [][]ma.Multiaddr) {
	for _, server := range b.KeyServers {
		if addrs := p2p.KeyServerAddrs(server); peer.ID(server.GetPeer()) != self && len(addrs) > 0 {
			others = append(others, addrs)
		}
	}
	return others
}
