package fault

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// logInterval is the least time between two log lines about faults, so that a lasting one does not flood the log.
const logInterval = 10 * time.Second

// A Monitor logs the faults of a running server, and remembers the first that is damage to its state. It is safe
// for concurrent use.
type Monitor struct {
	log   *slog.Logger
	drops *drops.Counter

	throttle rate.Sometimes
	// intact is cancelled when damage is found, with that error as its cause.
	intact      context.Context
	markDamaged context.CancelCauseFunc
	// current is cancelled when ErrRekeyed is reported.
	current     context.Context
	markRekeyed context.CancelFunc
}

// NewMonitor returns a Monitor that logs faults to log, and counts refusals in dropped.
func NewMonitor(log *slog.Logger, dropped *drops.Counter) *Monitor {
	m := &Monitor{log: log, drops: dropped, throttle: rate.Sometimes{Interval: logInterval}}
	m.intact, m.markDamaged = context.WithCancelCause(context.Background())
	m.current, m.markRekeyed = context.WithCancel(context.Background())
	return m
}

// Report logs a fault that keeps the server from its work.
func (m *Monitor) Report(err error) {
	if errors.Is(err, ErrRekeyed) {
		m.markRekeyed()
		return
	}
	if errors.Is(err, errDamaged) {
		m.markDamaged(err)
	}
	m.throttle.Do(func() { m.log.Error("cannot serve members", "error", err) })
}

// Warn logs a fault that the server can work in spite of.
func (m *Monitor) Warn(message string, err error) {
	m.throttle.Do(func() { m.log.Warn(message, "error", err) })
}

// Damaged is closed once damage has been reported.
func (m *Monitor) Damaged() <-chan struct{} { return m.intact.Done() }

// Rekeyed is closed once ErrRekeyed has been reported.
func (m *Monitor) Rekeyed() <-chan struct{} { return m.current.Done() }

// Damage returns the first damage that was reported, or nil.
func (m *Monitor) Damage() error { return context.Cause(m.intact) }

// Refuse returns what to tell a peer whose request failed. It counts a Refusal, and reports any other error.
func (m *Monitor) Refuse(err error) *wire.KeyRefusal {
	r, ok := errors.AsType[*Refusal](err)
	if !ok {
		m.Report(err)
		if errors.Is(err, ErrRekeyed) {
			return &wire.KeyRefusal{Cause: wire.KeyRefusal_FAILED, Message: ErrRekeyed.Error()}
		}
		return &wire.KeyRefusal{Cause: wire.KeyRefusal_FAILED, Message: "the key server has a fault; its log names it"}
	}
	m.drops.Add(r.Reason)
	told := &wire.KeyRefusal{Cause: r.Cause, Message: strings.ToValidUTF8(r.Message, "?")}
	if r.Cause == wire.KeyRefusal_BUSY {
		told.RetryAfterMs = uint32(r.retryAfter.Milliseconds()) + 1 // Round up, so that the peer is not early.
	}
	return told
}
