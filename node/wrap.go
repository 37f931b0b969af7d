package node

import (
	"context"
	"strings"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// maxSettings is how many wraps a feed's publisher and a subscription each keep.
// One that falls out is drawn, or opened, again.
const maxSettings = 256

// A PublishOption limits who can read one event. With several, a reader must
// pass them all.
type PublishOption func(*publishOptions)

type publishOptions struct {
	readers []string
	// audience, if set, returns the type's audience as it stands. It runs for
	// every event.
	audience func(context.Context, *publisher) (sealer, error)
}

// A sealer is one state of an audience. Sealers are compared with ==, and
// another one gets a fresh secret.
type sealer interface {
	// seal returns a wrap's audience part, of 1 byte to 128 KiB.
	seal(f *feed.Feed, secret []byte) ([]byte, error)
}

// A setting is what events must have in common to share a wrap.
type setting struct {
	// readers joins the requirements as they were given, so that an event under a
	// known setting needs no parsing. Their count tells an empty one from none.
	readers      string
	requirements int
	audience     sealer
}

// wraps are those of one feed.
type wraps struct {
	mu    sync.Mutex
	drawn *simplelru.LRU[setting, *feed.Wrapping]
}

func (ws *wraps) get(s setting) (*feed.Wrapping, bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.drawn == nil {
		ws.drawn = newSettings[setting, *feed.Wrapping]()
	}
	return ws.drawn.Get(s)
}

func (ws *wraps) add(s setting, w *feed.Wrapping) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.drawn.Add(s, w)
}

func newSettings[K comparable, V any]() *simplelru.LRU[K, V] {
	cache, _ := simplelru.NewLRU[K, V](maxSettings, nil) // It fails only on a size below 1.
	return cache
}

// wrap makes an event need the second secrets that its options ask for.
func (p *publisher) wrap(ctx context.Context, out *outFeed, prepared *feed.Prepared, options []PublishOption) (err error) {
	if len(options) == 0 {
		return nil
	}
	var chosen publishOptions
	for _, option := range options {
		option(&chosen)
	}
	s := setting{readers: strings.Join(chosen.readers, "\x00"), requirements: len(chosen.readers)}
	if chosen.audience != nil {
		if s.audience, err = chosen.audience(ctx, p); err != nil {
			return err
		}
	}
	wrapping, drawn := out.wraps.get(s)
	if !drawn {
		if wrapping, err = p.draw(ctx, out, s, chosen.readers); err != nil {
			return err
		}
	}
	wrapping.Apply(prepared)
	return nil
}

// draw makes a feed's wrap for a setting. Callers that ask at once share one.
func (p *publisher) draw(ctx context.Context, out *outFeed, s setting, readers []string) (wrapping *feed.Wrapping, err error) {
	var parts feed.Setting
	if len(readers) > 0 {
		if err := p.node.requireReaders(ctx, &parts, out.Feed().Epoch, readers); err != nil {
			return nil, err
		}
	}
	if s.audience != nil {
		parts.SealAudience = func(secret []byte) ([]byte, error) { return s.audience.seal(out.Feed(), secret) }
	}
	err = p.inTurn(ctx, func(context.Context) (err error) {
		if wrapping, _ = out.wraps.get(s); wrapping != nil {
			return nil
		}
		if wrapping, err = out.Wrap(parts); err == nil {
			out.wraps.add(s, wrapping)
		}
		return err
	})
	return wrapping, err
}
