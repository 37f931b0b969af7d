package doctor

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

const (
	// trialQuiet ends a trial early, this long after its first event.
	trialQuiet = 300 * time.Millisecond
	// sampleWait is the least for which a trial without a filter waits for an event.
	sampleWait = 3 * time.Second
	// parseTimeout is for a trial that can get no keys, and only shows whether the node can read its filter.
	parseTimeout = 100 * time.Millisecond
)

// A Trial is a subscription that the doctor has made for itself.
type Trial interface {
	// Attributes yields those of each event, and passes over gaps.
	Attributes(ctx context.Context) iter.Seq[map[string]any]
	Status() report.SubscriptionStatus
	ReadableFrom() time.Time
	Close() error
}

// runTrial subscribes, and reads events for a while but not long past the first.
func (e *exam) runTrial(
	ctx context.Context, t *schema.Type, filterText string, wait time.Duration, see func(map[string]any),
) (Trial, error) {
	subscribing, cancel := context.WithTimeout(ctx, seatTimeout)
	defer cancel()
	trial, err := e.node.Try(subscribing, t.Name, filterText, e.clock.Now().Add(-min(e.about.Since, t.Retain)))
	if err != nil {
		return nil, err
	}
	listening, stop := context.WithTimeout(ctx, wait)
	defer stop()
	stopSoon := sync.OnceFunc(func() { time.AfterFunc(trialQuiet, stop) })
	for attrs := range trial.Attributes(listening) {
		see(attrs)
		stopSoon()
	}
	return trial, nil
}

// nodeRefusal returns why the node calls the complaint's filter invalid for new events, or nil if it does not.
func (e *exam) nodeRefusal(ctx context.Context, t *schema.Type) error {
	patience := seatTimeout
	if e.keyless {
		patience = parseTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	trial, err := e.node.Try(ctx, t.Name, e.about.Filter, time.Time{})
	if err == nil {
		defer trial.Close()
	}
	if !errors.Is(err, errkind.ErrInvalid) {
		return nil // Any other failure comes again in tryFilter, which has a cure for it.
	}
	return err
}

// tryFilter runs a trial of the complaint's filter. It returns nil if there is to be none,
// and has then said why.
func (e *exam) tryFilter(ctx context.Context, t *schema.Type) Trial {
	status := e.node.Status()
	grants := grantsFor(t.Name, status.SubscribeGrants)
	if len(grants) == 0 && e.about.Filter == "" && (status.Relay || len(grantsFor(t.Name, status.PublishGrants)) > 0) {
		e.checkWriter(status)
		return nil
	}
	if e.keyless {
		return nil
	}
	trial, err := e.runTrial(ctx, t, e.about.Filter, e.about.Wait, func(map[string]any) {})
	switch {
	case errors.Is(err, errkind.ErrDenied):
		cure := "ask the administrator for " + e.grantCommand()
		if len(grants) > 0 {
			cure = "keep within " + strings.Join(grants, " or ") + ", or " + cure
		}
		e.refuse(filterCheck, err, cure)
	case errors.Is(err, errkind.ErrInvalid):
		e.refuse(filterCheck, errkind.Invalidf("%s", strings.TrimPrefix(err.Error(), "filter: ")), "change the filter")
	case err != nil:
		e.fail(parentsCheck, fmt.Sprintf("a trial subscription was not ready in %s: %v", seatTimeout, err), parentsCure)
	}
	return trial
}

// compareOthers puts all that the member may read through the filter, to tell a filter
// that matches nothing from a network that carries nothing. It returns nil if it cannot.
func (e *exam) compareOthers(ctx context.Context, t *schema.Type, expr *filter.Expr) *comparison {
	c := newComparison(t, expr)
	trial, err := e.runTrial(ctx, t, "", max(e.about.Wait, sampleWait), c.see)
	if err != nil {
		return nil
	}
	defer trial.Close()
	return c
}

func grantsFor(typ string, grants []string) []string {
	return slices.DeleteFunc(slices.Clone(grants), func(grant string) bool {
		name, _, _ := strings.Cut(grant, ":")
		return strings.TrimSpace(name) != typ
	})
}
