package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/display"
)

// note says on standard error what is not an event, and keeps what the exit status depends on.
func (s *subscriber) note(e api.Envelope) {
	switch e.Kind {
	case api.KindReady:
		s.ready, s.caughtUp, s.workerID = true, !e.CatchingUp, e.Worker
		if e.NarrowedTo != "" {
			s.log.Warn("the filter goes beyond your grant, and is narrowed to: " + e.NarrowedTo)
		}
		if !e.ReadableFrom.IsZero() {
			s.warnOfCut(e.ReadableFrom)
		}
		announceReady(s.stderr, "subscribed to "+display.Subscription(s.typ, cmp.Or(e.NarrowedTo, s.filter)))
	case api.KindGap:
		s.gaps++
		if e.Open {
			s.openGaps++
		}
		s.log.Warn(e.DescribeGap())
	case api.KindCaughtUp:
		s.caughtUp = true
		if earlier := e.OpenGaps - s.openGaps; earlier > 0 {
			s.log.Warn(fmt.Sprintf("still open from an earlier run: %s; the events may come once the relay or publisher "+
				"that has not answered is back", display.Plural(earlier, "gap")))
		}
	case api.KindEnd:
		s.ended = true
	case api.KindHeartbeat:
		if e.Waiting != "" && e.Waiting != api.WaitingForAck {
			s.log.Info("waiting for " + e.Waiting)
		}
	}
}

// warnOfCut says that the member's grants do not reach as far back as the subscription does.
func (s *subscriber) warnOfCut(readableFrom time.Time) {
	since, then := s.options.Since.UTC().Format(time.RFC3339), "then subscribe again"
	if s.options.Since.IsZero() {
		since = api.SinceAll
	}
	if s.name() != "" {
		// The name may have a cursor, which overrides --since and never goes back.
		since, then = "DATE", "then read them with --since, but without this durable name"
	}
	s.log.Warn(fmt.Sprintf("your grants let you read this only from %s, so earlier events are left out; "+
		"an administrator can open them with `hedgerow keyserver grant NAME --subscribe GRANT --since %s` "+
		"(`hedgerow status` shows your name and grants), though what was sealed before any grant had your condition "+
		"needs a grant that was in use then, or the whole type; %s", readableFrom.UTC().Format(time.RFC3339), since, then))
}

// outcome decides what it means that the subscription ended with err.
func (s *subscriber) outcome(ctx context.Context, err error, readerIsGone bool) error {
	timedOut := err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded)
	if timedOut && !s.ready {
		s.log.Warn("the subscription never became ready")
	}
	_, decided := errors.AsType[*exitError](err)
	switch {
	case decided:
		return err
	case timedOut && s.events < s.count:
		return fmt.Errorf("only %d of %d events arrived within %s", s.events, s.count, s.timeout)
	case err != nil && ctx.Err() == nil:
		return err
	case err != nil && !readerIsGone:
		// A reader that leaves has had all that it wants, but a timeout or a signal can come at any point.
		if err := s.cutShort(timedOut); err != nil {
			return err
		}
	}
	switch {
	case s.openGaps > 0:
		return &exitError{exitGaps, fmt.Errorf("done, but with %s (%d open, whose events a later run may get)",
			display.Plural(s.gaps, "gap"), s.openGaps)}
	case s.gaps > 0:
		return &exitError{exitGaps, fmt.Errorf("done, but with %s", display.Plural(s.gaps, "gap"))}
	}
	return nil
}

// cutShort returns an error if --timeout or a signal has kept the run from printing what it was asked for.
func (s *subscriber) cutShort(timedOut bool) error {
	stopped := "stopped by a signal"
	if timedOut {
		stopped = "stopped by --timeout"
	}
	durable := s.name() != ""
	// Before ready it is not known whether a durable name is new, and so has no backlog.
	behind := !s.caughtUp && (s.ready || s.since != "" || s.options.Latest != "" || durable)
	switch {
	case s.until != "" && !s.ended:
		return errors.New(stopped + " before all up to --until was printed")
	case !behind:
		return nil
	case durable && !timedOut:
		// This is how a service is stopped, and its cursor has passed nothing that was not printed.
		s.log.Warn(stopped + " before it had caught up; the next run goes on from here")
		return nil
	}
	return &exitError{exitGaps, fmt.Errorf("possible gap in %s: %s before it had caught up, so past events may be missing; "+
		"with --until now it exits once it has them all", s.typ, stopped)}
}
