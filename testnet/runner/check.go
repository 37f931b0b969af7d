package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

const (
	// pollInterval is the pause between two readings of the nodes' counters.
	pollInterval = 200 * time.Millisecond
	// lull is how long nothing may move before counters that do not balance are
	// put down to loss or to changes of parent, and not to events in flight.
	lull = 2 * time.Second
	// patience is how long nothing may move before what has not arrived is lost.
	patience = 30 * time.Second
	// sliceInterval is the pause between two slices of a check's events.
	sliceInterval = 50 * time.Millisecond
	// maxDifferences is how many are shown for each subscriber.
	maxDifferences = 3
)

// A reading sums the counters of the nodes that stay. Two equal readings mean that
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
	before, err := r.measureTraffic(ctx)
	if err != nil {
		return err
	}
	events := r.expect()
	if r.duration() > 0 {
		if err := r.publishThroughFaults(ctx, events); err != nil {
			return err
		}
		for publisher := range events {
			events[publisher] = nil // only the flush is left
		}
	}

	var last reading
	group, running := errgroup.WithContext(ctx)
	flushed := make(chan struct{})
	group.Go(func() error {
		defer close(flushed)
		return eachPublisher(running, events, func(ctx context.Context, m *member, lines [][]byte) error {
			return m.publish(ctx, r.workload.Type.Name, slices.Concat(lines...), true)
		})
	})
	group.Go(func() (err error) {
		last, err = settle(running, flushed, r.takeReading)
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	result, err := r.judge(ctx, last, before)
	if err != nil {
		return err
	}
	r.logDifferences()
	err = errors.Join(result.write(r.Stdout, r.JSON), result.failure(r.Routing))
	if r.skipped > 0 {
		err = errors.Join(err, fmt.Errorf("%s: bad records left out: %d", r.EventsFile, r.skipped))
	}
	return err
}

func (r *run) judge(ctx context.Context, last reading, before traffic) (checkReport, error) {
	after, trafficErr := r.measureTraffic(ctx)
	topology, topologyErr := r.cluster.Topology(ctx)
	stayed := r.stayed()
	statuses, err := statusesOf(ctx, stayed)
	if err := errors.Join(trafficErr, topologyErr, err); err != nil {
		return checkReport{}, err
	}
	feeds := map[string]report.FeedStatus{}
	for _, status := range statuses {
		for _, feed := range status.Feeds {
			feeds[status.Name] = feed
		}
	}
	result := checkReport{
		Nodes: r.Nodes, Published: len(r.workload.Events), Verdict: last.verdict, MaxDepth: topology.MaxDepth(),
		Gaps: last.gaps, Silent: last.verdict.Missing, Recovered: after.recovered, Overhead: after.overhead(before),
		Replaced: r.roster.replaced, outside: last.outside,
	}
	for _, m := range stayed {
		result.Silent -= r.covered(m, feeds)
	}
	return result, nil
}

// stayed returns the members that have been there from the start.
func (r *run) stayed() []*member { return present(r.members) }

func present(members []*member) []*member {
	return slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return m.left.Load() })
}

// measureTraffic counts all nodes, past and present. Churn must not be running.
func (r *run) measureTraffic(ctx context.Context) (traffic, error) {
	members, sum := present(r.roster.current()), r.roster.gone
	statuses, err := statusesOf(ctx, members)
	for i, m := range members {
		sum.add(m, statuses[i])
	}
	return sum, err
}

// expect enters every event in every ledger, and returns the lines that each
// publisher is to send.
func (r *run) expect() map[*member][][]byte {
	events := map[*member][][]byte{}
	for _, event := range r.workload.Events {
		publisher := r.members[event.Publisher]
		events[publisher] = append(events[publisher], slices.Concat(event.JSON, []byte("\n")))
		for _, m := range r.members {
			m.ledger.Published(publisher.Name, event.Parsed)
		}
	}
	return events
}

func eachPublisher(ctx context.Context, events map[*member][][]byte, publish func(context.Context, *member, [][]byte) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for publisher, lines := range events {
		group.Go(func() error { return publish(ctx, publisher, lines) })
	}
	return group.Wait()
}

func (r *run) publishThroughFaults(ctx context.Context, events map[*member][][]byte) error {
	// A publisher first links up with the roots, which must not use up the time.
	err := eachPublisher(ctx, events, func(ctx context.Context, m *member, _ [][]byte) error {
		return m.publish(ctx, r.workload.Type.Name, nil, false)
	})
	if err != nil {
		return err
	}
	r.Log.Info("publishing", "for", r.duration())
	defer r.startFaults(ctx)()
	return eachPublisher(ctx, events, r.spread)
}

// spread publishes lines evenly over the check's duration.
func (r *run) spread(ctx context.Context, m *member, lines [][]byte) error {
	start := time.Now()
	for sent := 0; sent < len(lines); {
		if !clock.System().Sleep(ctx, sliceInterval) {
			return ctx.Err()
		}
		due := int(float64(len(lines)) * min(1, time.Since(start).Seconds()/r.duration().Seconds()))
		if due > sent {
			if err := m.publish(ctx, r.workload.Type.Name, slices.Concat(lines[sent:due]...), false); err != nil {
				return err
			}
			sent = due
		}
	}
	return nil
}

func (r *run) takeReading(ctx context.Context) (reading, error) {
	stayed := r.stayed()
	statuses, err := statusesOf(ctx, stayed)
	if err != nil {
		return reading{}, err
	}
	var sum reading
	for i, m := range stayed {
		select {
		case <-m.ended:
			return sum, m.err
		default:
		}
		sum.verdict.Add(m.ledger.Verdict())
		sum.gaps += uint64(len(m.reportedGaps()))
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

// statusesOf asks all nodes at once, since a busy machine answers each slowly.
func statusesOf(ctx context.Context, members []*member) ([]report.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	statuses := make([]report.Status, len(members))
	var group errgroup.Group
	for i, m := range members {
		group.Go(func() (err error) {
			statuses[i], err = m.Status(ctx)
			if err != nil {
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
	for _, m := range r.stayed() {
		differences := m.ledger.Differences()
		for _, difference := range differences[:min(len(differences), maxDifferences)] {
			m.log.Warn(difference, "filter", m.filter)
		}
	}
}
