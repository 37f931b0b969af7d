package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/coverage"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
)

const (
	// readAhead is how many records are read while a chunk is on its way.
	readAhead = 64
	// A chunk is sent when it reaches either limit, or when the input pauses.
	maxChunkRecords = 256
	maxChunkBytes   = 1 << 20
	// interruptGrace is how long the records already read have after a signal.
	interruptGrace = 5 * time.Second
)

// A publisher streams records to a node, and accounts for each.
type publisher struct {
	node   *attachment
	typ    *schema.Type
	log    *slog.Logger
	stderr io.Writer
	// sparse says that events with only some of the attributes are expected.
	sparse bool

	// chunk holds the next request, and places where each of its records was read.
	chunk  []byte
	places []place
	// read counts the records so far, of which the last began on lastLine.
	read, lastLine int

	published, rejected, roots int
	denied                     bool
	// stored counts the events that a relay has confirmed.
	stored   int
	stalled  []string
	coverage *coverage.Tally
}

// A place has the record's number only if it follows another on its line.
type place struct{ line, record int }

func (p *publisher) nextPlace(line int) place {
	at := place{line: line}
	p.read++
	if line == p.lastLine {
		at.record = p.read
	}
	p.lastLine = line
	return at
}

// A leftOver ends an input that a signal has cut short, and says what it left.
type leftOver string

func (l leftOver) Error() string { return "stopped by a signal" + string(l) }

type readResult struct {
	record records.Record
	err    error
}

func newPublisher(a *attachment, t *schema.Type, stderr io.Writer) *publisher {
	return &publisher{node: a, typ: t, log: a.log, stderr: stderr, coverage: coverage.New(t)}
}

// run publishes all of the input, and then flushes. The input is to end soon after
// ctx, and what it has yielded by then is not dropped.
func (p *publisher) run(ctx context.Context, input iter.Seq2[records.Record, error]) error {
	sending, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(interruptGrace, abandon) })()

	// An empty request finds out about a missing grant before any input has come.
	if err := p.send(ctx, false); err != nil {
		return err
	}
	results := make(chan readResult, readAhead)
	go func() {
		defer close(results)
		for record, err := range input {
			select {
			case results <- readResult{record, err}:
			case <-sending.Done():
				return
			}
		}
	}()

	var inputErr error
	for more := true; more; {
		more, inputErr = p.gather(sending, results)
		if err := p.send(sending, !more); err != nil {
			if sending.Err() != nil {
				err = errors.New("interrupted before the roots had acknowledged")
			}
			return p.cutShort(err)
		}
	}
	return p.conclude(inputErr)
}

func (p *publisher) cutShort(err error) error {
	if p.stored > 0 {
		return fmt.Errorf("%w; the node had taken %s, and a relay has stored the first %d", err, plural(p.published, "event"), p.stored)
	}
	return fmt.Errorf("%w; the node had taken %s, which may not all arrive", err, plural(p.published, "event"))
}

// gather waits for one record and adds whatever else is at hand to the chunk.
// Its error is the one that ended the input.
func (p *publisher) gather(ctx context.Context, results <-chan readResult) (more bool, err error) {
	for len(p.places) == 0 || len(results) > 0 && len(p.places) < maxChunkRecords && len(p.chunk) < maxChunkBytes {
		var next readResult
		select {
		case next, more = <-results:
		case <-ctx.Done():
			more = false
		}
		if bad, ok := errors.AsType[*records.Error](next.err); ok {
			bad.Record = p.nextPlace(bad.Line).record
			p.reject(bad)
			continue
		}
		if !more || next.err != nil {
			return false, next.err
		}
		p.chunk = append(append(p.chunk, next.record.JSON...), '\n')
		p.places = append(p.places, p.nextPlace(next.record.Line))
		p.coverage.Add(next.record.JSON, next.record.Values)
	}
	return true, nil
}

func (p *publisher) send(ctx context.Context, flush bool) error {
	notice := time.AfterFunc(quietWait, func() { p.sayWhatIsAwaited(ctx) })
	result, err := p.node.Publish(ctx, p.typ.Name, p.chunk, flush)
	notice.Stop()

	p.published += result.Accepted
	p.roots, p.stalled = result.Roots, result.Stalled
	if err == nil && p.node.RequireStored {
		p.stored = p.published
	}
	for _, r := range result.Rejected {
		if r.Line < 1 || r.Line > len(p.places) {
			return fmt.Errorf("the node rejected record %d of %d: %s", r.Line, len(p.places), r.Error)
		}
		p.denied = p.denied || r.Denied
		at := p.places[r.Line-1]
		p.reject(&records.Error{Line: at.line, Record: at.record, Field: r.Field, Err: errors.New(r.Error)})
	}
	p.chunk, p.places = nil, p.places[:0]
	return err
}

func (p *publisher) sayWhatIsAwaited(ctx context.Context) {
	if p.node.own != nil {
		return // Its log is on this standard error already.
	}
	if status, err := p.node.Status(ctx); err == nil && len(status.Waiting) > 0 {
		p.log.Info("waiting for " + strings.Join(status.Waiting, " and "))
	}
}

func (p *publisher) reject(bad *records.Error) {
	p.rejected++
	reportError(p.stderr, bad)
}

func (p *publisher) conclude(inputErr error) error {
	if left, ok := errors.AsType[leftOver](inputErr); ok {
		p.log.Warn(left.Error())
		inputErr = nil
	}
	if p.published > 0 {
		if warning := p.coverage.Warning(p.sparse); warning != "" {
			p.log.Warn(warning)
		}
		if len(p.stalled) > 0 {
			p.log.Warn("not acknowledged by " + strings.Join(p.stalled, ", ") + ": a stalled root is left to catch up, or to report a gap")
		} else if p.roots == 0 {
			p.log.Warn("no subscriber of " + p.typ.Name + " was reachable, so no root acknowledged the events; " +
				"until a relay fetches them, subscribers can get them only while this member's node runs")
		}
	}
	if p.published > 0 || inputErr == nil && p.rejected == 0 {
		p.log.Info("published " + plural(p.published, "event"))
	}
	if inputErr != nil || p.rejected == 0 {
		return inputErr
	}
	err := fmt.Errorf("%d of %s could not be published", p.rejected, plural(p.rejected+p.published, "record"))
	if p.denied {
		return &exitError{exitDenied, err}
	}
	return err
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
