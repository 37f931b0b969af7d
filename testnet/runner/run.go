// Package runner does the work of "hedgerow testnet" and its subcommands. Tests
// of programs that embed a node want package testnet instead.
package runner

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/cluster"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/workload"
)

// joinsAtOnce is high enough for joins to race each other, and low enough for
// a small machine to keep up.
const joinsAtOnce = 4

// Config describes a network for [Run].
type Config struct {
	// Nodes is how many members run, besides the key server and the guest.
	Nodes int
	// Dir holds the members' folders. If it is empty, they are temporary.
	Dir string
	// HTTP is where the topology is served: on a free loopback port if empty.
	HTTP string
	// SchemaFile is the network's schema. The default has the one type quakes.
	SchemaFile string
	// EventsFile is JSON Lines, a JSON array or CSV. Without it, events are made up.
	EventsFile string
	// Type is the type of the events: the schema's first if empty.
	Type    string
	Routing node.Routing
	Gossip  node.Gossip

	// Loss is the share of link frames that are dropped, and Burst how many in a
	// row on average. If Burst is zero, frames are dropped independently.
	Loss, Burst float64
	// Churn is the share of the nodes that are killed and replaced each second.
	// Publishers are spared, and a check judges only those that stay.
	Churn float64
	// Partition is how long the network is cut in two: once in a check, else
	// again and again.
	Partition time.Duration

	// Executable is the hedgerow program, for the printed commands and for
	// Processes. The default is to look for it in PATH.
	Executable string
	// Processes gives every node, and the key server, a process of its own.
	Processes bool

	// Check publishes each event once, judges the deliveries and returns.
	Check bool
	// Duration is how long a check takes to publish. If it is zero, the events go
	// out at once or, with faults, over 10 seconds more than Partition.
	Duration time.Duration
	// JSON has the check's report written as one JSON object.
	JSON bool

	// Stdout gets the report, Stderr the line that starts with "ready" and the
	// commands to paste, and Log progress and warnings. Any may be nil.
	Stdout, Stderr io.Writer
	Log            *slog.Logger
}

// Run starts a network and publishes events in it until ctx ends or, with
// Check, until they have all been judged. A check that finds any difference, or
// is cut short, returns an error.
func Run(ctx context.Context, config Config) error {
	config.Routing = cmp.Or(config.Routing, node.Multicredential)
	config.Gossip = cmp.Or(config.Gossip, node.GossipPull)
	config.Executable = cmp.Or(config.Executable, "hedgerow")
	config.Stdout, config.Stderr = cmp.Or(config.Stdout, io.Discard), cmp.Or(config.Stderr, io.Discard)
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	in, err := readInput(config)
	if err != nil {
		return err
	}
	r := &run{Config: config, inputs: in}
	if r.Dir == "" {
		r.Dir, err = os.MkdirTemp("", "hedgerow-testnet-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(r.Dir)
	}
	r.Dir, err = filepath.Abs(r.Dir)
	if err != nil {
		return err
	}
	if err := r.startCluster(ctx); err != nil {
		return r.unlessStopped(ctx, err)
	}
	err = r.unlessStopped(ctx, r.drive(ctx))
	return errors.Join(err, r.cluster.Close())
}

// A run is one call of Run.
type run struct {
	Config
	inputs
	cluster *cluster.Cluster
	// members are in the order of workload.Members. Churn leaves the list as it is.
	members []*member
	readers sync.WaitGroup
	editor  editor
	roster  roster
}

// unlessStopped discards an error that only comes of the run being stopped.
func (r *run) unlessStopped(ctx context.Context, err error) error {
	switch {
	case err == nil || ctx.Err() == nil:
		return err
	case r.Check:
		return errors.New("the check was stopped before it had a result")
	}
	return nil
}

func (r *run) startCluster(ctx context.Context) (err error) {
	config := cluster.Config{Dir: r.Dir, Schema: r.schema.Source, Routing: r.Routing, Gossip: r.Gossip, Loss: r.loss(), Log: r.Log}
	if r.Processes {
		config.Executable = r.Executable
	}
	r.cluster, err = cluster.Start(ctx, config)
	return err
}

func (r *run) drive(ctx context.Context) error {
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	server, err := r.serveHTTP(serving)
	if errors.Is(err, endpoint.ErrAddress) {
		return &ConfigError{err}
	} else if err != nil {
		return err
	}
	defer server.Close()

	ctx, unsubscribe := context.WithCancel(ctx)
	defer r.readers.Wait()
	defer unsubscribe()
	if err := r.populate(ctx); err != nil {
		return err
	}
	if !r.Check {
		defer r.allowEdits(ctx)()
	}
	r.announce(server)
	if r.Check {
		return r.check(ctx)
	}
	defer r.startFaults(ctx)()
	r.publishForever(ctx)
	return nil
}

// populate returns when every member's subscription is ready. They last until
// ctx ends.
func (r *run) populate(ctx context.Context) error {
	var everything []string
	for _, t := range r.schema.Types {
		everything = append(everything, t.Name)
	}
	r.Log.Info("waiting for the nodes to join and subscribe", "nodes", r.Nodes)
	if err := r.cluster.EnrolGuest(ctx, keyserver.Grants{Publish: everything, Subscribe: everything}); err != nil {
		return err
	}
	r.members = make([]*member, r.Nodes)
	group, joining := errgroup.WithContext(ctx)
	group.SetLimit(joinsAtOnce)
	for i, plan := range r.workload.Members {
		group.Go(func() error {
			if err := joining.Err(); err != nil {
				return err
			}
			n, err := r.cluster.Add(joining, plan.Name, r.grants(plan))
			if err != nil {
				return err
			}
			m := newMember(n, plan, r.Check, r.Log)
			r.members[i] = m
			r.readers.Go(func() { m.read(ctx, r.workload.Type.Name) })
			return m.awaitReady(joining)
		})
	}
	err := group.Wait()
	r.roster.holders = slices.Clone(r.members)
	return err
}

func (r *run) grants(m workload.Member) keyserver.Grants {
	grants := keyserver.Grants{Subscribe: []string{r.workload.Grant(m.MayRead)}}
	if m.Publishes {
		grants.Publish = []string{r.workload.Grant(m.MayPublish)}
	}
	return grants
}
