package node

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

// A failed request to the key server is repeated ever less often, within these.
const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 3 * time.Second
)

// lacking returns the epochs to ask for next, after the latest that is held:
// from this one, or the last while another's clock may still be in it, to the
// last that is prefetched.
func (n *Node) lacking(held credentials.Epoch) (epochs []credentials.Epoch) {
	m, now := n.membership.Load(), n.epoch(n.env.Clock.Now())
	first := max(m.calendar.Slot(n.env.Clock.Now().Add(-2*credentials.Skew)), now.Slot-1)
	switch {
	case held.Generation == now.Generation:
		first = max(first, held.Slot+1)
	case held != credentials.Epoch{}:
		// After a rotation everybody asks at once, so the rest can wait.
		return []credentials.Epoch{now}
	}
	for slot := first; slot <= now.Slot+m.ahead() && len(epochs) < wire.MaxKeySlots; slot++ {
		epochs = append(epochs, credentials.Epoch{Slot: slot, Generation: now.Generation})
	}
	return epochs
}

// inGeneration asks again if the answer brings news of a rotation.
func inGeneration[Keys any](n *Node, ask func() (Keys, error)) (Keys, error) {
	for {
		before := n.generation()
		if keys, err := ask(); err != nil || before == n.generation() {
			return keys, err
		}
	}
}

// lasts returns when keys up to an epoch run out.
func (n *Node) lasts(held credentials.Epoch) time.Time {
	end := n.membership.Load().calendar.End(held.Slot)
	if at, voided := n.news.Load().Rotations.Voided(held.Generation); voided && at.Add(credentials.Grace).Before(end) {
		return at.Add(credentials.Grace)
	}
	return end
}

// askKeyServer repeats ask while the key server is out of reach, unless
// useSaved finds that saved keys will do.
func (n *Node) askKeyServer(ctx context.Context, w *wait, ask func(context.Context) error, useSaved func() bool) error {
	return n.askKeyServerFor(ctx, w, "the key server", ask, useSaved)
}

// askKeyServerFor is askKeyServer with its own words for what is awaited.
func (n *Node) askKeyServerFor(ctx context.Context, w *wait, what string, ask func(context.Context) error, useSaved func() bool) error {
	w.set(what)
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		err := ask(ctx)
		if ctx.Err() == nil && (n.impatient || !errors.Is(err, client.ErrUnreachable)) {
			return err
		}
		if ctx.Err() == nil && useSaved() {
			n.log.Warn("using saved keys", "error", err)
			return nil
		}
		if !n.env.Clock.Sleep(ctx, delay) {
			return fmt.Errorf("waiting for the key server: %w", context.Cause(ctx))
		}
		w.set(fmt.Sprintf("%s (%v)", what, err))
	}
}

// keepRenewing calls renew whenever the latest epoch held falls short, until
// ctx ends.
func (n *Node) keepRenewing(ctx context.Context, held func() credentials.Epoch, renew func(context.Context) error) {
	m := n.membership.Load()
	for earliest := uint64(0); ctx.Err() == nil; {
		last := held()
		// Members pick their own moments, so the key server is never rushed.
		due := m.calendar.Start(max(earliest, last.Slot+1-min(m.ahead(), last.Slot))).Add(rand.N(m.calendar.Length / 2))
		if last.Slot+1 < n.epoch(n.env.Clock.Now()).Slot+m.ahead() && earliest == 0 {
			due = n.env.Clock.Now()
		}
		n.awaitRenewal(ctx, last, due)
		n.renewUntilAnswered(ctx, last, renew)
		if earliest = 0; held() == last {
			// The member's grant ends there.
			earliest = n.epoch(n.env.Clock.Now()).Slot + 1
			n.env.Clock.Sleep(ctx, firstRetry)
		}
	}
}

// awaitRenewal returns when it is due, or the keys held have been voided.
func (n *Node) awaitRenewal(ctx context.Context, held credentials.Epoch, due time.Time) {
	for news := n.news.Load(); n.env.Clock.Until(due) > 0 && held.Generation >= news.Rotations.Generation(); news = n.news.Load() {
		select {
		case <-time.After(min(n.env.Clock.Until(due), clock.WakeInterval)):
		case <-news.outdated:
		case <-ctx.Done():
			return
		}
	}
}

func (n *Node) renewUntilAnswered(ctx context.Context, held credentials.Epoch, renew func(context.Context) error) {
	var w *wait
	for delay := min(firstRetry, n.membership.Load().calendar.Length/8); ctx.Err() == nil; delay = min(2*delay, lastRetry) {
		err := renew(ctx)
		if err == nil {
			break
		}
		if w == nil {
			w = n.startWait(nil)
			defer w.end()
			purpose := "to fetch keys ahead"
			if held != (credentials.Epoch{}) {
				purpose = "to renew keys that last until " + n.lasts(held).Format(time.RFC3339)
			}
			w.set(fmt.Sprintf("the key server, %s (%v)", purpose, err))
		}
		n.env.Clock.Sleep(ctx, delay)
	}
}

// saveKeys keeps keys for a restart at which the key server is down.
func (n *Node) saveKeys(keys *wire.KeyResponse, purpose ...string) {
	if err := n.store.SaveKeys(keys, purpose...); err != nil {
		n.log.Warn("cannot save keys", "error", err)
	}
}

func (n *Node) savedKeys(purpose ...string) *wire.KeyResponse {
	keys, err := n.store.Keys(purpose...)
	if err != nil {
		n.log.Warn("cannot read saved keys", "error", err)
	}
	return keys
}
