// Package soak runs a network of real processes for a long time under churn,
// loss, short epochs, revocations and a restore. It judges every delivery, and watches the
// long-lived processes for growth.
package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/faults"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/cluster"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

const (
	// maxDuration bounds the history, which holds every event.
	maxDuration = 4 * time.Hour
	// overtime is how much longer than its duration a soak may take in all.
	overtime = 5 * time.Minute
	// patience bounds each wait for something that must happen.
	patience         = 90 * time.Second
	pollInterval     = 100 * time.Millisecond
	progressInterval = time.Minute

	keyServerName = "keyserver"
)

// Options describe a soak.
type Options struct {
	// Duration is how long events are published, and Epoch how long keys last.
	Duration, Epoch time.Duration
	// Loss is the share of link frames that are dropped, and Burst how many in a
	// row on average. If Burst is zero, frames are dropped independently.
	Loss, Burst float64
	// Executable is the hedgerow program.
	Executable string
}

func (o Options) loss() faults.Loss { return faults.Loss{Rate: o.Loss, Burst: o.Burst} }

// Check returns an error that names a setting out of range.
func (o Options) Check() error {
	switch {
	case o.Duration < time.Second || o.Duration > maxDuration:
		return fmt.Errorf("the duration %v is not from 1s to %v", o.Duration, maxDuration)
	case o.Epoch < time.Second:
		return fmt.Errorf("--epoch %v is under a second", o.Epoch)
	case o.loss().Check() != nil:
		return fmt.Errorf("--loss and --burst: %w", o.loss().Check())
	}
	return nil
}

// A run is one call of Run.
type run struct {
	Options
	log     *slog.Logger
	dir     string
	cluster *cluster.Cluster
	history *judge.History
	start   time.Time
	// enrolled numbers the members.
	enrolled atomic.Int64
	// keyServer is locked from a backup to its restore, which would undo an invite or a revocation made in
	// between. Whoever uses the key server holds it for reading.
	keyServer sync.RWMutex

	relay       cluster.Node
	publishers  []*publisher
	cronJobs    []*cronJob
	subscribers []*subscriber

	mu     sync.Mutex
	report report
}

// Run soaks a network in a temporary folder, logs its progress and writes a
// summary. It returns an error if the soak fails or is cut short. One that fails keeps its folder.
func Run(ctx context.Context, options Options, summary io.Writer, log *slog.Logger) error {
	dir, err := os.MkdirTemp("", "hedgerow-soak-")
	if err != nil {
		return err
	}
	if err = runIn(ctx, dir, options, summary, log); err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w; the network's folders are left in %s", err, dir)
	}
	return errors.Join(err, os.RemoveAll(dir))
}

func runIn(ctx context.Context, dir string, options Options, summary io.Writer, log *slog.Logger) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, options.Duration+overtime, fmt.Errorf("it is %v over its time", overtime))
	defer cancel()

	r := &run{Options: options, log: log, dir: dir, history: judge.NewHistory()}
	log.Info("starting the network", "dir", dir)
	r.cluster, err = cluster.Start(ctx, cluster.Config{
		Dir: dir, Schema: schemaSource, Routing: node.Multicredential, Gossip: node.GossipPull, Degree: 1,
		Epoch: options.Epoch, Loss: options.loss(), Executable: options.Executable, Log: log,
	})
	if err != nil {
		return err
	}
	if err = r.drive(ctx); ctx.Err() != nil {
		err = fmt.Errorf("the soak was stopped before it had a result: %w", context.Cause(ctx))
	} else if err == nil {
		err = errors.Join(r.report.write(summary), r.report.failure())
	}
	return errors.Join(err, r.cluster.Close())
}

func (r *run) drive(ctx context.Context) error {
	ctx, unsubscribe := context.WithCancel(ctx)
	defer unsubscribe()
	if err := r.populate(ctx); err != nil {
		return err
	}
	r.start = time.Now()
	r.log.Info("publishing", "for", r.Duration)

	// A fault that has begun is seen through, so only the waits end with during.
	group, during := errgroup.WithContext(ctx)
	for _, p := range r.publishers {
		group.Go(func() error { return p.play(ctx, during) })
	}
	for _, j := range r.cronJobs {
		group.Go(func() error { return j.play(ctx, during) })
	}
	for _, s := range r.subscribers {
		group.Go(func() error { return s.play(ctx, during) })
	}
	group.Go(func() error { return r.repeat(during, backupAt, maxDuration, func() error { return r.restore(ctx) }) })
	group.Go(func() error { return r.repeat(during, firstCut, cycle, func() error { return r.cutRelay(during) }) })
	group.Go(func() error { return r.repeat(during, 0, sampleInterval, func() error { return r.sample(during) }) })
	group.Go(func() error { return r.repeat(during, progressInterval, progressInterval, r.logProgress) })
	if err := group.Wait(); err != nil {
		return err
	}
	r.log.Info("waiting for the last deliveries")
	if err := r.settle(ctx); err != nil {
		return err
	}
	r.report.duration, r.report.published = r.Duration, r.history.Published()
	return nil
}

func (r *run) populate(ctx context.Context) (err error) {
	r.relay, err = r.cluster.Add(ctx, "relay", keyserver.Grants{Relay: true})
	if err != nil {
		return err
	}
	r.report.watch(keyServerName, r.cluster.KeyServer)
	r.report.watch("relay", r.relay.Client)
	group, joining := errgroup.WithContext(ctx)
	for _, role := range publishers {
		p := &publisher{run: r, role: role}
		if err := p.enrol(ctx); err != nil {
			return err
		}
		r.publishers = append(r.publishers, p)
		group.Go(func() error { return p.send(joining, nil, false) })
	}
	for _, role := range cronJobs {
		j := &cronJob{run: r, role: role}
		if err := j.enrol(ctx); err != nil {
			return err
		}
		r.cronJobs = append(r.cronJobs, j)
	}
	for _, role := range subscribers {
		s := &subscriber{run: r, role: role}
		if err := s.enrol(ctx); err != nil {
			return err
		}
		r.subscribers = append(r.subscribers, s)
	}
	return group.Wait()
}

// add enrols a member to play a role.
func (r *run) add(ctx context.Context, role role, grants keyserver.Grants) (cluster.Node, error) {
	name := role.name
	if role.fate == replaced || role.fate == revoked {
		name = fmt.Sprintf("%s-%d", name, r.enrolled.Add(1))
	}
	r.keyServer.RLock()
	defer r.keyServer.RUnlock()
	n, err := r.cluster.Add(ctx, name, grants)
	if err == nil && role.longLived() {
		r.note(func(report *report) { report.watch(name, n.Client) })
	}
	return n, err
}

// repeat acts at first and then once in a period, until the soak's time is up.
// It skips the turns for which it is too late.
func (r *run) repeat(ctx context.Context, first, period time.Duration, act func() error) error {
	for at := first; at < r.Duration; at += period {
		if time.Since(r.start) > at+period {
			continue
		}
		if !clock.System().Sleep(ctx, time.Until(r.start.Add(at))) {
			return ctx.Err()
		}
		if err := act(); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) cutRelay(ctx context.Context) error {
	r.cluster.Partition([]cluster.Node{r.relay})
	defer r.cluster.Partition(nil)
	r.note(func(report *report) { report.cuts++ })
	clock.System().Sleep(ctx, cutFor)
	return nil
}

// restore replaces the key server by a backup that lacks the last few seconds.
func (r *run) restore(ctx context.Context) error {
	r.keyServer.Lock()
	defer r.keyServer.Unlock()
	path := filepath.Join(r.dir, "backup")
	if err := r.cluster.Admin.Backup(path); err != nil {
		return fmt.Errorf("backing up the key server: %w", err)
	}
	clock.System().Sleep(ctx, restoreAfter)
	if err := r.cluster.RebuildKeyServer(ctx, path); err != nil {
		return fmt.Errorf("restoring the key server: %w", err)
	}
	r.note(func(report *report) {
		report.restores++
		report.watch(keyServerName, r.cluster.KeyServer)
	})
	return nil
}

// settle judges the subscriptions that still run, once nothing is owed to them.
func (r *run) settle(ctx context.Context) error {
	end := time.Now()
	for _, s := range r.subscribers {
		for time.Since(end) < patience && s.owed(end) && clock.System().Sleep(ctx, time.Second) {
		}
	}
	// A repeat of the last events would come after them.
	clock.System().Sleep(ctx, 2*time.Second)
	for _, s := range r.subscribers {
		if err := s.alive(); err != nil {
			return err
		}
		s.close(end, time.Time{})
	}
	return nil
}

func (r *run) note(change func(*report)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.report)
}

func (r *run) logProgress() error {
	r.note(func(report *report) {
		heap, goroutines := report.latest()
		r.log.Info(time.Since(r.start).Round(time.Second).String(), "published", r.history.Published(),
			"kills", report.kills, "revocations", report.revocations, "judged", report.Expected, "silent", report.Silent,
			"heap", mebibytes(heap), "goroutines", goroutines)
	})
	return nil
}
