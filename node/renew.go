package node

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

// A failed request to the key server is repeated ever less often, within these.
const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 3 * time.Second
)

// slotsNow returns the epochs that a member needs: this one, the next and, while
// another's clock may still be in it, the last.
func slotsNow(calendar credentials.Calendar) []uint64 {
	now := time.Now()
	slot := calendar.Slot(now)
	if calendar.Slot(now.Add(-2*credentials.Skew)) < slot {
		return []uint64{slot - 1, slot, slot + 1}
	}
	return []uint64{slot, slot + 1}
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
		if ctx.Err() == nil && !errors.Is(err, client.ErrUnreachable) {
			return err
		}
		if ctx.Err() == nil && useSaved() {
			n.log.Warn("using saved keys", "error", err)
			return nil
		}
		if !sleep(ctx, delay) {
			return fmt.Errorf("waiting for the key server: %w", context.Cause(ctx))
		}
		w.set(fmt.Sprintf("%s (%v)", what, err))
	}
}

// keepRenewing calls renew once the last epoch held has begun, until ctx ends.
// Members pick their own moments, so the key server is never rushed.
func (n *Node) keepRenewing(ctx context.Context, held func() uint64, renew func(context.Context) error) {
	calendar := n.membership.Load().calendar
	for {
		last := held()
		due := calendar.Start(last).Add(rand.N(calendar.Length / 2))
		// Timers stand still while a machine sleeps, so look at the clock often.
		for time.Now().Before(due) && sleep(ctx, min(time.Until(due), time.Minute)) {
		}
		var w *wait
		for delay := min(firstRetry, calendar.Length/8); ctx.Err() == nil; delay = min(2*delay, lastRetry) {
			err := renew(ctx)
			if held() > last {
				break
			}
			if err != nil && w == nil {
				w = n.startWait(nil)
				w.set(fmt.Sprintf("the key server, to renew keys that last until %s (%v)", calendar.End(last).Format(time.RFC3339), err))
			}
			sleep(ctx, delay)
		}
		if w != nil {
			w.end()
		}
		if ctx.Err() != nil {
			return
		}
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

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
