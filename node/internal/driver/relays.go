package driver

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// CallRelays greets all the relays in the bulletin at once, and says which answered before ctx ended.
func (d *Driver) CallRelays(ctx context.Context) []report.Relay {
	self := d.membership.Current().Statement
	names := map[peer.ID]string{self.Peer: self.Name}
	for _, record := range d.Directory.Records() {
		if record.Relay != nil && record.Author.Peer != self.Peer {
			names[record.Author.Peer] = record.Author.Name
			d.cfg.Gate.Learn(record.Author.Peer, record.Relay.Contact)
		}
	}
	listed := d.membership.Bulletin().Relays
	relays := make([]report.Relay, len(listed))
	var calls sync.WaitGroup
	for i, id := range listed {
		calls.Go(func() {
			answered := id == self.Peer || d.answers(ctx, id)
			relays[i] = report.Relay{Name: cmp.Or(names[id], d.NameOf(id)), Answered: answered}
		})
	}
	calls.Wait()
	return relays
}

// answers reports whether a member responds to the greeting with which every stream begins, if only to refuse it.
func (d *Driver) answers(ctx context.Context, id peer.ID) bool {
	stream, err := d.cfg.Gate.Call(ctx, id, wire.HelloProtocol)
	if err != nil {
		return !errors.Is(err, p2p.ErrSilent) && !errors.Is(err, p2p.ErrNoWay)
	}
	_ = stream.Close()
	return true
}
