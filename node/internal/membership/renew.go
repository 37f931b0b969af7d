package membership

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
)

// FetchMissing asks for the keys of the epochs that should follow held. If the answer
// brings news of a rotation its keys are void already, so it asks again.
func FetchMissing[K member.Key](m *Membership, held credentials.Epoch, ask func([]credentials.Epoch) ([]K, error)) ([]K, error) {
	for {
		schedule := m.Schedule()
		keys, err := ask(schedule.Missing(held, m.tasks.Clock.Now()))
		if err != nil || schedule.Rotations.Generation() == m.Epoch().Generation {
			return keys, err
		}
	}
}

// KeepRenewing calls renew whenever the keys up to the epoch that held returns fall
// short, until ctx ends. A call that fails is repeated.
func (m *Membership) KeepRenewing(ctx context.Context, held func() credentials.Epoch, renew func(context.Context) error) {
	var renewal member.Renewal
	for ctx.Err() == nil {
		before := held()
		m.awaitRenewal(ctx, &renewal, before)
		m.renewUntilAnswered(ctx, before, renew)
		after := held()
		renewal.Answered(m.Schedule(), before, after, m.tasks.Clock.Now())
		if after == before {
			// Voided keys are due again at once, which must not become a busy loop.
			m.tasks.Clock.Sleep(ctx, FirstRetry)
		}
	}
}

func (m *Membership) awaitRenewal(ctx context.Context, renewal *member.Renewal, held credentials.Epoch) {
	for jitter := rand.Float64(); ctx.Err() == nil; {
		bulletin := m.Bulletin()
		left := m.tasks.Clock.Until(renewal.Due(m.Schedule(), held, m.tasks.Clock.Now(), jitter))
		if left <= 0 {
			return
		}
		select {
		case <-time.After(min(left, clock.WakeInterval)):
		case <-bulletin.Outdated():
		case <-ctx.Done():
		}
	}
}

func (m *Membership) renewUntilAnswered(ctx context.Context, held credentials.Epoch, renew func(context.Context) error) {
	var w *task.Wait
	for delay := min(FirstRetry, m.Current().Calendar.Length/8); ctx.Err() == nil; delay = min(2*delay, LastRetry) {
		err := renew(ctx)
		if err == nil {
			return
		}
		if w == nil {
			w = m.tasks.StartWait(nil)
			defer w.End()
			purpose := "to fetch keys ahead"
			if held != (credentials.Epoch{}) {
				purpose = "to renew keys that last until " + m.Schedule().Expiry(held).Format(time.RFC3339)
			}
			w.Set(fmt.Sprintf("the key server, %s (%v)", purpose, err))
		}
		m.tasks.Clock.Sleep(ctx, delay)
	}
}
