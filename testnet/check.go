package testnet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

const (
	// pollInterval is the pause between two readings of the nodes' counters.
	pollInterval = 200 * time.Millisecond
	// lull is how long nothing may move before counters that do not balance are
	// put down to seats that changed parents, and not to events in flight.
	lull = 2 * time.Second
	// patience is how long nothing may move before what has not arrived is lost.
	patience = 30 * time.Second
	// maxDifferences is how many are shown for each subscriber.
	maxDifferences = 3
)

// A report is the result of a check.
type report struct {
	Nodes     int `json:"nodes"`
	Published int `json:"published"`
	judge.Verdict
	MaxDepth int `json:"max_depth"`

	gaps, outside uint64
}

// A reading sums the counters of all nodes. Two equal readings mean that
// nothing happened in between.
type reading struct {
	verdict judge.Verdict
	gaps    uint64
	// emitted counts the events and gaps that the nodes gave to subscriptions.
	emitted uint64
	// fed counts what roots received, and passed what the other seats did.
	fed, passed        uint64
	forwarded, outside uint64
}

// complete reports whether all that is due has arrived, and nothing is on its
// way from a node to its reader.
func (r reading) complete() bool {
	return r.verdict.Missing == 0 && r.emitted == uint64(r.verdict.Delivered)+r.gaps
}

func (r *run) check(ctx context.Context) error {
	var last reading
	group, running := errgroup.WithContext(ctx)
	flushed := make(chan struct{})
	batches := r.expect()
	group.Go(func() error {
		defer close(flushed)
		return r.publishAll(running, batches)
	})
	group.Go(func() (err error) {
		last, err = settle(running, flushed, r.takeReading)
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	topology, err := r.cluster.Topology(ctx)
	if err != nil {
		return err
	}
	r.logDifferences()
	result := report{
		Nodes: r.Nodes, Published: len(r.workload.Events), Verdict: last.verdict, MaxDepth: topology.MaxDepth(),
		gaps: last.gaps, outside: last.outside,
	}
	err = errors.Join(result.write(r.Stdout, r.JSON), result.failure(r.Routing))
	if r.skipped > 0 {
		err = errors.Join(err, fmt.Errorf("%s: bad records left out: %d", r.EventsFile, r.skipped))
	}
	return err
}

// expect enters every event in every ledger, and returns the JSON Lines that
// each publisher is to send.
func (r *run) expect() map[*member][]byte {
	batches := map[*member][]byte{}
	for _, event := range r.workload.Events {
		publisher := r.members[event.Publisher]
		batches[publisher] = append(append(batches[publisher], event.JSON...), '\n')
		for _, m := range r.members {
			m.ledger.Published(publisher.Name, event.Parsed)
		}
	}
	return batches
}

func (r *run) publishAll(ctx context.Context, batches map[*member][]byte) error {
	group, ctx := errgroup.WithContext(ctx)
	for publisher, lines := range batches {
		group.Go(func() error { return publisher.publish(ctx, r.workload.Type.Name, lines) })
	}
	return group.Wait()
}

func (r *run) takeReading(ctx context.Context) (reading, error) {
	statuses, err := r.statuses(ctx)
	if err != nil {
		return reading{}, err
	}
	var sum reading
	for i, m := range r.members {
		select {
		case <-m.ended:
			return sum, m.err
		default:
		}
		sum.verdict.Add(m.ledger.Verdict())
		sum.gaps += m.gaps.Load()
		for _, subscription := range statuses[i].Subscriptions {
			sum.emitted += subscription.Delivered + subscription.Gaps
		}
		for _, seat := range statuses[i].Seats {
			if seat.Depth == 1 {
				sum.fed += seat.Received
			} else {
				sum.passed += seat.Received
			}
			sum.forwarded += seat.Forwarded
			sum.outside += seat.Outside
		}
	}
	return sum, nil
}

// statuses asks all nodes at once, since a busy machine answers each slowly.
func (r *run) statuses(ctx context.Context) ([]api.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	statuses := make([]api.Status, len(r.members))
	var group errgroup.Group
	for i, m := range r.members {
		group.Go(func() (err error) {
			if statuses[i], err = m.Status(ctx); err != nil {
				return fmt.Errorf("asking %s for its status: %w", m.Name, err)
			}
			return nil
		})
	}
	err := group.Wait()
	return statuses, err
}

// settle returns the last reading of a check. Once the publishers have flushed,
// every event is at the roots. If a complete reading then repeats, and children
// have received all that parents sent, there is nothing more to wait for.
func settle(ctx context.Context, flushed <-chan struct{}, read func(context.Context) (reading, error)) (reading, error) {
	var last reading
	moved, published := time.Now(), false
	for {
		now, err := read(ctx)
		switch still := time.Since(moved); {
		case err != nil:
			return now, err
		case now != last:
			last, moved = now, time.Now()
		case published && now.complete() && (now.passed == now.forwarded || still > lull):
			return now, nil
		case published && still > patience:
			return now, nil
		case still > patience:
			return now, fmt.Errorf("the publishers have not finished, and nothing has moved for %v", patience)
		}
		select {
		case <-flushed:
			flushed, published = nil, true
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return now, ctx.Err()
		}
	}
}

func (r *run) logDifferences() {
	for _, m := range r.members {
		differences := m.ledger.Differences()
		for _, difference := range differences[:min(len(differences), maxDifferences)] {
			m.log.Warn(difference, "filter", m.filter)
		}
	}
}

func (r report) write(w io.Writer, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(w).Encode(r)
	}
	_, err := fmt.Fprintf(w, `nodes       %d
published   %d
expected    %d
delivered   %d
missing     %d
duplicates  %d
unexpected  %d
gaps        %d
outside     %d
max depth   %d
`, r.Nodes, r.Published, r.Expected, r.Delivered, r.Missing, r.Duplicates, r.Unexpected, r.gaps, r.outside, r.MaxDepth)
	return err
}

// failure says why the check failed, or is nil.
func (r report) failure(routing node.Routing) error {
	switch {
	case !r.Exact():
		return fmt.Errorf("the check failed: %d missing, %d duplicates, %d unexpected", r.Missing, r.Duplicates, r.Unexpected)
	case r.gaps > 0:
		return fmt.Errorf("the check failed: subscriptions reported %d gaps", r.gaps)
	case r.outside > 0 && routing != node.Flood:
		return fmt.Errorf("the check failed: seats were sent %d events outside their credentials", r.outside)
	}
	return nil
}
