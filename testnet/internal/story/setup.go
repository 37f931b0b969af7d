package story

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/simnet"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/story/verdict"
)

const (
	// maxBursts is how many can wait for a publisher. More are left out.
	maxBursts = 16
	// replication is ample time for a replica to copy a change.
	replication = 2 * time.Second
)

func newWorld(plan Plan, transcript io.Writer) *world {
	r := &recorder{transcript: transcript, payloads: map[string]int{}, history: verdict.History{
		Epoch:    plan.Epoch,
		Retain:   map[string]time.Duration{},
		HasRelay: slices.ContainsFunc(plan.Actors, func(a Actor) bool { return a.Role == Relay }),
		Revoked:  map[string]time.Time{},
	}}
	for _, t := range plan.Types {
		r.history.Retain[t.Name] = t.Retain
	}
	return &world{recorder: r, operator: operator{recorder: r, types: plan.Types, layout: plan.Layout}}
}

// setUp does what comes before a plan's steps.
func (w *world) setUp(plan Plan, dir string) error {
	network := simnet.New()
	w.operator.backupPath = filepath.Join(dir, "backup")
	for _, actor := range plan.Actors {
		disk, err := newDisk(filepath.Join(dir, actor.Name), plan.Has(FullDisks))
		if err != nil {
			return err
		}
		m := &machine{Actor: actor, sim: network.NewMachine(), disk: disk, recorder: w.recorder}
		m.outage = outageLog{recorder: w.recorder, name: actor.Name, mustServe: actor.Role.isServer() || actor.Role == Relay}
		w.machines = append(w.machines, m)

		e := m.sim.Env()
		if actor.Role.isServer() {
			err = w.installKeyServer(plan, m, e)
		} else {
			err = w.installNode(plan, m, e)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", m.Name, err)
		}
	}
	if plan.Has(Promotions) {
		// A replica that was promoted without having heard of a member would shut that member out.
		time.Sleep(replication)
	}
	w.recorder.edit(func(h *verdict.History) { h.Began = time.Now() })
	return w.operator.backUp()
}

func (w *world) installKeyServer(plan Plan, m *machine, e env.Env) error {
	config := keyserver.Config{Dir: m.disk.stateDir(), Env: e, Log: w.recorder.logOf(m.Name)}
	m.program = keyServerProgram(config)
	if m.Role == KeyServer {
		w.operator.primary = m
		m.outage.rename(verdict.KeyServer)
		options := keyserver.InitOptions{Schema: plan.Layout.schema(plan.Types), Epoch: plan.Epoch, Prefetch: plan.Prefetch, Env: e}
		if err := keyserver.Init(config.Dir, options); err != nil {
			return err
		}
		if plan.Has(RecoveryKey) {
			if err := w.operator.makeRecoveryKey(); err != nil {
				return err
			}
		}
		return m.startReady()
	}
	admin, err := w.operator.admin()
	if err != nil {
		return err
	}
	if config.Follow, err = admin.AddReplica(m.Name, 0); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	server, err := keyserver.Start(ctx, config)
	if err != nil {
		return err
	}
	if err := server.Close(); err != nil {
		return err
	}
	return m.startReady()
}

func (w *world) installNode(plan Plan, m *machine, e env.Env) error {
	config := &node.Config{Dir: m.disk.stateDir(), Env: e, Log: w.recorder.logOf(m.Name)}
	m.config = config
	var grants keyserver.Grants
	switch m.Role {
	case Relay:
		grants.Relay = true
		m.program = relayProgram(config)
		m.outage.rename(verdict.Relay)
	case Subscriber:
		grants.Subscribe = []string{grantText(m.Type, m.Grant)}
		m.record = w.addSubscriber(m.Actor)
		m.program = subscriber{m.Actor, config, w.recorder, m.record}.run
	default:
		for _, t := range plan.Types {
			grants.Publish = append(grants.Publish, grantText(t.Name, m.Grant))
		}
		m.bursts = make(chan Burst, maxBursts)
		m.publisher = &publisher{m.Actor, config, w.recorder, m.bursts, map[string]uint64{}, map[string]bool{}}
		m.program = m.publisher.keepRunning
		if m.Role == OneShot {
			m.program = m.publisher.runOnceEach
		}
	}
	if m.lost = m.Newcomer; m.lost {
		return nil
	}
	return w.operator.enrol(m, grants)
}

// enrol invites a member, and runs its node for the first time. It leaves only a relay running.
func (o *operator) enrol(m *machine, grants keyserver.Grants) error {
	admin, err := o.admin()
	if err != nil {
		return err
	}
	config := m.config
	if config.Invite, err = admin.Invite(m.Name, grants, 0); err != nil {
		return err
	}
	defer func() { config.Invite = "" }()
	switch {
	case m.Role == Relay:
		return m.startReady()
	case m.Durable && !m.Newcomer:
		defer m.stop()
		return m.startReady()
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := withNode(ctx, config, func(*node.Node) error { return nil }); err != nil || m.publisher == nil {
		return err
	}
	return m.copyFolder()
}

func (w *world) addSubscriber(a Actor) *verdict.Subscriber {
	s := &verdict.Subscriber{
		Name: a.Name, Type: a.Type, Filter: a.Filter, Durable: a.Durable, Ordered: a.Ordered, All: a.All,
	}
	if !a.Newcomer {
		s.Grants = []*verdict.Grant{{Allows: a.Grant}}
	}
	w.recorder.edit(func(h *verdict.History) { h.Subscribers = append(h.Subscribers, s) })
	return s
}

func grantText(typ string, grant judge.Condition) string {
	if grant.IsZero() {
		return typ
	}
	return typ + ": " + grant.String()
}
