package runner

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/faults"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/cluster"
)

const (
	// faultyDuration is how long a check with faults publishes by default, besides
	// the time of its partition.
	faultyDuration = 10 * time.Second
	// wholeFor is how long a live network stays whole between partitions.
	wholeFor = 20 * time.Second
)

func (c Config) loss() faults.Loss { return faults.Loss{Rate: c.Loss, Burst: c.Burst} }

func (c Config) faulty() bool { return c.Loss > 0 || c.Churn > 0 || c.Partition > 0 }

// duration is how long a check takes to publish its events.
func (c Config) duration() time.Duration {
	if c.Duration == 0 && c.faulty() {
		return faultyDuration + c.Partition
	}
	return c.Duration
}

func (c Config) validateFaults() error {
	switch {
	case c.loss().Check() != nil:
		return fmt.Errorf("--loss and --burst: %w", c.loss().Check())
	case !(c.Churn >= 0 && c.Churn <= 1):
		return fmt.Errorf("--churn %v is out of range: give the share of nodes to replace each second, such as 0.02 or 2%%", c.Churn)
	case c.Partition < 0 || c.Duration < 0:
		return errors.New("--partition and --duration cannot be negative")
	case c.Partition > 0 && c.Nodes < 2:
		return errors.New("--partition needs at least 2 nodes")
	case c.Duration > 0 && !c.Check:
		return errors.New("--duration is how long a check publishes; add --check")
	case c.Partition > c.duration():
		return fmt.Errorf("--partition %v does not fit in --duration %v", c.Partition, c.Duration)
	}
	return nil
}

// A roster follows who runs in a network with churn.
type roster struct {
	mu sync.Mutex
	// holders has the latest member for each plan of the workload.
	holders []*member
	// idle lists the plans that may be given to a new member now.
	idle []int
	// replaced counts the members that were killed, and gone what they had done.
	replaced int
	gone     traffic
	joined   atomic.Int64
}

func (r *roster) current() []*member {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.holders)
}

// startFaults runs churn and partitions until stop is called, or a check's
// duration is over. The subscriptions of new members last until ctx ends.
func (r *run) startFaults(ctx context.Context) (stop func()) {
	for i, plan := range r.workload.Members {
		if !plan.Publishes {
			r.roster.idle = append(r.roster.idle, i)
		}
	}
	during, cancel := context.WithCancel(ctx)
	if r.Check {
		// Publishers on a busy machine fall behind, and more churn would keep them there.
		time.AfterFunc(r.duration(), cancel)
	}
	var running sync.WaitGroup
	if r.Churn > 0 {
		running.Go(func() { r.churn(ctx, during) })
	}
	if r.Partition > 0 {
		running.Go(func() { r.partition(during) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// partition cuts the network in the middle of a check, or again and again.
func (r *run) partition(ctx context.Context) {
	whole := wholeFor
	if r.Check {
		whole = (r.duration() - r.Partition) / 2
	}
	for clock.System().Sleep(ctx, whole) {
		var island []cluster.Node
		for i, m := range r.roster.current() {
			// Both sides get publishers, and every sort of subscriber.
			if (i+i/6)%2 == 1 {
				island = append(island, m.Node)
			}
		}
		r.cluster.Partition(island)
		r.Log.Info("the network is cut in two", "for", r.Partition)
		clock.System().Sleep(ctx, r.Partition)
		r.cluster.Partition(nil)
		r.Log.Info("the network is whole again")
		if r.Check {
			return
		}
	}
}

// churn replaces members at an even pace, or as fast as they can join.
func (r *run) churn(ctx, during context.Context) {
	var replacing sync.WaitGroup
	defer replacing.Wait()
	// The bound keeps a tiny rate from overflowing.
	seconds := min(1/(r.Churn*float64(r.Nodes)), 1e9)
	ticks := time.NewTicker(time.Duration(seconds * float64(time.Second)))
	defer ticks.Stop()
	for {
		select {
		case <-ticks.C:
		case <-during.Done():
			return
		}
		r.roster.mu.Lock()
		if idle := r.roster.idle; len(idle) > 0 {
			pick := rand.IntN(len(idle))
			plan := idle[pick]
			r.roster.idle = slices.Delete(idle, pick, pick+1)
			replacing.Go(func() { r.replace(ctx, during, plan) })
		}
		r.roster.mu.Unlock()
	}
}

// replace kills the holder of a plan, and starts a new member with its filter.
func (r *run) replace(ctx, during context.Context, i int) {
	old, plan := r.roster.current()[i], r.workload.Members[i]
	old.left.Store(true)
	status, _ := old.Status(ctx) // a user may have killed it already
	if err := r.cluster.Remove(old.Peer); err != nil && !errors.Is(err, cluster.ErrNoNode) {
		r.Log.Warn("cannot remove a node", "node", old.Name, "error", err)
	}
	r.roster.mu.Lock()
	r.roster.replaced++
	r.roster.gone.add(old, status)
	r.roster.mu.Unlock()

	n, err := r.cluster.Add(ctx, fmt.Sprintf("%s-%d", plan.Name, r.roster.joined.Add(1)), r.grants(plan))
	if err != nil {
		if ctx.Err() == nil {
			r.Log.Warn("cannot replace a node", "error", err)
		}
		return
	}
	m := newMember(n, plan, false, r.Log)
	r.readers.Go(func() { m.read(ctx, r.workload.Type.Name) })
	if err := m.awaitReady(during); err != nil && during.Err() == nil {
		r.Log.Warn(err.Error())
	}
	r.roster.mu.Lock()
	defer r.roster.mu.Unlock()
	r.roster.holders[i], r.roster.idle = m, append(r.roster.idle, i)
}
