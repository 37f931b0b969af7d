package node

import (
	"context"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// foresight is how long before its epoch a feed's locks and tag secrets are made,
// so that a busy publisher does not stall when the epoch turns.
const foresight = 10 * time.Second

// foreseen is the stock of the next epoch's feed, and the keys that it is for.
type foreseen struct {
	keys  *wire.WriterKeys
	stock *feed.Stock
}

// takeStock returns the stock of a feed that is about to start.
func (p *publisher) takeStock(space *credentials.Space, keys *wire.WriterKeys) (*feed.Stock, error) {
	ready := p.foreseen
	if p.foreseen = (foreseen{}); ready.keys == keys {
		return ready.stock, nil
	}
	var earlier *feed.Stock
	if out := p.current.Load(); out != nil {
		earlier = out.stock
	}
	return feed.NewStock(space, keys, earlier, &p.node.secrets.Work)
}

// foresee starts to fill the next feed's stock, once a feed is near its end.
func (p *publisher) foresee(out *outFeed) {
	n, next := p.node, out.Feed().Epoch
	if next.Slot++; p.node.env.Clock.Until(out.Feed().Ends) > foresight {
		return
	}
	// If this fails, the next feed starts cold and reports any error itself.
	_ = p.inTurn(n.active, func(context.Context) error {
		keys := p.keysOf(next)
		if keys == nil || keys == p.foreseen.keys || p.current.Load() != out {
			return nil
		}
		stock, err := feed.NewStock(out.space, keys, out.stock, &n.secrets.Work)
		if err == nil {
			p.foreseen = foreseen{keys, stock}
			n.background(func() {
				stock.Foresee(out.stock, func() bool { return p.current.Load() == out && n.open.Err() == nil })
			})
		}
		return err
	})
}
