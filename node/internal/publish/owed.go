package publish

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// A relay's answer is looked for after firstLook, and then at doubling intervals up to lastLook.
const (
	firstLook = time.Millisecond
	lastLook  = 200 * time.Millisecond
)

// Owe has a caller's next confirmation cover spans that were published before the caller's time, perhaps before a restart.
func (p *Publisher) Owe(c *Caller, spans []store.Span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.owed == nil {
		c.owed = map[string]store.Span{}
	}
	for _, span := range spans {
		if other, found := c.owed[string(span.Feed)]; found {
			span.After, span.Through = min(span.After, other.After), max(span.Through, other.Through)
		}
		c.owed[string(span.Feed)] = span
	}
	// Nobody need keep a feed once its last possible event is past retention.
	kept := p.membership.Retention(p.typ) + p.membership.Current().Calendar.Length
	maps.DeleteFunc(c.owed, func(_ string, span store.Span) bool { return p.tasks.Clock.Since(span.Started) > kept })
}

// confirmOwed returns once a relay has stored what Owe was given. The roots acknowledge only the feeds of this run, so it
// asks the relays outright.
func (p *Publisher) confirmOwed(ctx context.Context, c *Caller) error {
	c.mu.Lock()
	owed := maps.Clone(c.owed)
	c.mu.Unlock()
	if len(owed) == 0 || p.membership.Current().Statement.Relay {
		return nil
	}
	ctx, cancel := p.tasks.WhileActive(ctx)
	defer cancel()
	w := p.tasks.StartWait(nil)
	defer w.End()
	what := "a relay to store the events of " + p.typ + " that an earlier try published" + p.relayHint()
	w.Set(what)
	for id, span := range owed {
		if err := p.awaitStored(ctx, span); err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		c.mu.Lock()
		if now := c.owed[id]; now.After == span.After && now.Through == span.Through {
			delete(c.owed, id)
		}
		c.mu.Unlock()
	}
	return nil
}

func (p *Publisher) awaitStored(ctx context.Context, span store.Span) error {
	id, _ := feed.IDFrom(span.Feed)
	var pursue func() bool
	p.driver.Inspect(func(*member.Member) {
		pursue = p.core.Inquire(id, span.Started, dissemination.Range{After: span.After, Through: span.Through})
	})
	for pause := firstLook; ; pause = min(2*pause, lastLook) {
		stored := false
		switch running := p.driver.Step(func(*member.Member) { stored = pursue() }); {
		case !running:
			return errkind.ErrClosed
		case stored:
			return nil
		case !p.tasks.Clock.Sleep(ctx, pause):
			return context.Cause(ctx)
		}
	}
}
