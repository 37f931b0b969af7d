package story

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/simnet"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/story/verdict"
)

// The causes with which a process's context ends.
var (
	errStopped = errors.New("stopped")
	errKilled  = errors.New("killed")
)

// A program is what runs on a machine. It returns when it has finished or failed, or once ctx ends.
// It calls ready when it has begun to serve.
type program func(ctx context.Context, ready func()) error

// A machine is an actor's computer: a link, a clock, a disk and at most one process.
// Only the goroutine that plays the story calls its methods.
type machine struct {
	Actor
	sim      *simnet.Machine
	disk     disk
	recorder *recorder
	program  program
	// publisher is nil unless that is the actor's role, and bursts has what it has yet to publish.
	publisher *publisher
	bursts    chan Burst
	// config is nil at a key server, and record unless the actor is a subscriber.
	config *node.Config
	record *verdict.Subscriber
	// copied is how many events the story had when a publisher's folder was last copied.
	copied int

	// process is the latest, or nil.
	process           *process
	cut, asleep, full bool
	// lost is set while the machine must not run: for a primary that has been replaced, or a newcomer until its invite.
	lost   bool
	outage outageLog
}

type process struct {
	cancel      context.CancelCauseFunc
	ready, done chan struct{}
}

func (m *machine) running() bool {
	if m.process == nil {
		return false
	}
	select {
	case <-m.process.done:
		return false
	default:
		return true
	}
}

// start does not wait for the process to be ready, as that may take a later step.
func (m *machine) start() {
	if m.running() || m.lost {
		return
	}
	m.setAsleep(false)
	ctx, cancel := context.WithCancelCause(context.Background())
	p := &process{cancel: cancel, ready: make(chan struct{}), done: make(chan struct{})}
	m.process = p
	go func() {
		defer close(p.done)
		defer cancel(nil)
		err := m.program(ctx, func() {
			m.recorder.say(m.Name, "is ready")
			m.outage.setServing(true)
			close(p.ready)
		})
		m.outage.setServing(false)
		if err != nil {
			m.recorder.say(m.Name, "has ended: %v", err)
		}
	}()
}

// awaitReady reports whether the process became ready in good time.
func (m *machine) awaitReady() bool {
	if m.process == nil {
		return false
	}
	select {
	case <-m.process.ready:
		return true
	case <-m.process.done:
	case <-time.After(patience):
	}
	return false
}

// startReady starts the process at a time when nothing stands in its way.
func (m *machine) startReady() error {
	// A process that a fault has just made fail may still be closing. If it is merely stuck, start leaves it so.
	if m.running() && m.awaitReady() {
		return nil
	}
	m.start()
	if !m.awaitReady() {
		return fmt.Errorf("%s does not start although nothing is wrong", m.Name)
	}
	return nil
}

// awaitExit waits for a one-shot publisher to finish.
func (m *machine) awaitExit() {
	if m.process != nil {
		<-m.process.done
	}
}

func (m *machine) stop() {
	if m.running() {
		m.setAsleep(false)
		m.outage.setServing(false)
		m.process.cancel(errStopped)
		m.awaitExit()
	}
	m.dropBursts()
}

// kill cuts the link first, so that nothing the process says as it ends is heard.
func (m *machine) kill() {
	if m.running() {
		m.sim.Cut()
		m.outage.setFaulty(true)
		m.process.cancel(errKilled)
		m.awaitExit()
		m.setAsleep(false)
		m.setCut(m.cut)
	}
	m.dropBursts()
}

func (m *machine) dropBursts() {
	for len(m.bursts) > 0 {
		<-m.bursts
	}
}

// publish hands bursts to a publisher, and does not wait for them to go out.
func (m *machine) publish(bursts []Burst) {
	if m.Role == OneShot {
		m.awaitExit()
		defer m.start()
	}
	for _, b := range bursts {
		select {
		case m.bursts <- b:
		default:
		}
	}
}

// comeToRest lets a one-shot publisher finish, and stops any other process.
func (m *machine) comeToRest() {
	if m.Role == OneShot {
		m.awaitExit()
	}
	m.stop()
}

func (m *machine) copyFolder() error {
	m.comeToRest()
	m.recorder.edit(func(h *verdict.History) { m.copied = len(h.Events) })
	return m.disk.copyState()
}

// putBackFolder makes a publisher forget all that it has done since its folder was copied.
func (m *machine) putBackFolder() error {
	m.comeToRest()
	m.recorder.edit(func(h *verdict.History) {
		for _, e := range h.Events[m.copied:] {
			if e.Publisher == m.Name && e.Forgotten.IsZero() {
				e.Forgotten = time.Now()
			}
		}
	})
	if err := m.setFull(false); err != nil {
		return err
	}
	return m.disk.putBackState()
}

func (m *machine) setCut(cut bool) {
	m.cut = cut
	if cut {
		m.sim.Cut()
	} else {
		m.sim.Restore()
	}
	m.noteFaults()
}

func (m *machine) setAsleep(asleep bool) {
	m.asleep = asleep
	if asleep {
		m.sim.Suspend()
	} else {
		m.sim.Resume()
	}
	m.noteFaults()
}

func (m *machine) setFull(full bool) error {
	if full == m.full {
		return nil
	}
	m.full = full
	m.noteFaults()
	if full {
		return m.disk.fill()
	}
	return m.disk.free()
}

func (m *machine) noteFaults() { m.outage.setFaulty(m.cut || m.asleep || m.full) }

// An outageLog enters one machine's outages in the history. The recorder's lock guards it.
type outageLog struct {
	recorder *recorder
	// name is the one under which the judge looks for them.
	name string
	// mustServe is set for key servers and relays, which are also out while they do not run.
	mustServe       bool
	serving, faulty bool
	open            *verdict.Span
}

func (l *outageLog) setServing(serving bool) { l.change(func() { l.serving = serving }) }
func (l *outageLog) setFaulty(faulty bool)   { l.change(func() { l.faulty = faulty }) }
func (l *outageLog) rename(name string)      { l.change(func() { l.name = name }) }

func (l *outageLog) change(f func()) {
	l.recorder.edit(func(h *verdict.History) {
		f()
		out := l.faulty || l.mustServe && !l.serving
		if l.open != nil && (!out || l.open.Of != l.name) {
			l.open.Until, l.open = time.Now(), nil
		}
		if out && l.open == nil {
			l.open = &verdict.Span{Of: l.name, From: time.Now()}
			h.Outages = append(h.Outages, l.open)
		}
	})
}
