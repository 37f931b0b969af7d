package story

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/testnet/internal/story/verdict"
)

const (
	// patience is how long a process gets to become ready while nothing is wrong.
	patience = time.Minute
	// A wait for a verdict ends as soon as nothing is wrong, or once nothing has come for longer than
	// any deadline in docs/delivery.md. An open gap may be asked for as seldom as every 5 minutes.
	quiet          = 90 * time.Second
	quietWhileOpen = 6 * time.Minute
	mostCalm       = time.Hour
	// closing is how long a node may take to close.
	closing = 5 * time.Second
	// lingering is how long the publishers are back at least, so that repeats can show.
	lingering = 10 * time.Second
)

// opening is when stories begin. Virtual time starts in 2000, but a restore counts generations from 2020.
var opening = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// Play carries out a plan and judges it. It must be called in a bubble of testing/synctest.
// It keeps the actors' files under dir, and tells transcript, if that is not nil, all that
// happens. An error means that the story could not be played.
func Play(plan Plan, dir string, transcript io.Writer) (_ verdict.Verdict, err error) {
	time.Sleep(time.Until(opening))
	w := newWorld(plan, transcript)
	defer func() { err = errors.Join(err, w.close()) }()
	if err := w.setUp(plan, dir); err != nil {
		return verdict.Verdict{}, fmt.Errorf("set up: %w", err)
	}
	for i, step := range plan.Steps {
		time.Sleep(step.After)
		w.recorder.say("", "STEP %d: %s", i+1, step)
		if err := w.take(step); err != nil {
			return verdict.Verdict{}, fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	w.recorder.say("", "THE CALM SPELL")
	if err := w.calmDown(); err != nil {
		return verdict.Verdict{}, err
	}
	// What relays hold must come without the publishers' help.
	if v := w.awaitVerdict(); len(v.Findings) > 0 {
		return v, nil
	}
	w.recorder.say("", "THE PUBLISHERS RETURN")
	if err := w.bringBackPublishers(); err != nil {
		return verdict.Verdict{}, err
	}
	time.Sleep(lingering)
	return w.awaitVerdict(), nil
}

// A world is the network in which a story is played.
type world struct {
	recorder *recorder
	// machines are in the order of the plan's actors.
	machines []*machine
	operator operator
}

func (w *world) take(step Step) error {
	if step.Action == Absence {
		w.beAbsent(step.Length)
		return nil
	}
	m := w.machines[slices.IndexFunc(w.machines, func(m *machine) bool { return m.Name == step.Actor })]
	switch step.Action {
	case Start:
		m.start()
	case Stop:
		m.stop()
	case Kill:
		m.kill()
	case Publish:
		m.publish(step.Bursts)
	case Cut, Reconnect:
		m.setCut(step.Action == Cut)
	case Sleep, Wake:
		m.setAsleep(step.Action == Sleep)
	case Fill, Free:
		return m.setFull(step.Action == Fill)
	case Revoke:
		return w.operator.revoke(m.Name)
	case Rotate:
		return w.operator.rotate()
	case Rekey:
		return w.operator.rekey()
	case Invite:
		return w.operator.welcome(m, step)
	case Widen, Regrant:
		return w.operator.grant(m, step)
	case ChangeSchema:
		return w.operator.changeSchema(step.Layout)
	case Backup:
		return w.operator.backUp()
	case Restore, Rebuild:
		return w.operator.restore(step.Action == Rebuild)
	case Promote:
		return w.operator.promote(m)
	case LoseHeads:
		return w.operator.loseHeads()
	case Copy:
		return m.copyFolder()
	case PutBack:
		return m.putBackFolder()
	}
	return nil
}

func (w *world) beAbsent(length time.Duration) {
	var stopped []*machine
	for _, m := range slices.Backward(w.machines) {
		if m.Role == OneShot {
			m.awaitExit()
		}
		if m.running() && !m.asleep {
			m.stop()
			stopped = append(stopped, m)
		}
	}
	time.Sleep(length)
	for _, m := range slices.Backward(stopped) {
		if m.Role.isServer() || m.Role == Relay {
			m.start()
			m.awaitReady()
		}
	}
}

// calmDown mends all faults, and starts all but the publishers.
func (w *world) calmDown() error {
	for _, m := range w.machines {
		m.setCut(false)
		m.setAsleep(false)
		if err := m.setFull(false); err != nil {
			return err
		}
	}
	for _, m := range w.machines {
		switch {
		case m.lost || m.Role == Daemon:
		case m.Role == OneShot:
			m.awaitExit()
		case m.Role == Subscriber:
			m.start() // The judge notices if it is never ready.
		default:
			if err := m.startReady(); err != nil {
				return err
			}
		}
	}
	// A subscriber that a fault had just made fail may still have been closing.
	time.Sleep(closing)
	for _, m := range w.machines {
		if m.Role == Subscriber {
			m.start()
		}
	}
	return nil
}

// bringBackPublishers has their nodes run without publishing.
func (w *world) bringBackPublishers() error {
	for _, m := range w.machines {
		if m.publisher == nil || slices.Contains(w.operator.revoked, m.Name) {
			continue
		}
		m.program = m.publisher.keepRunning
		if err := m.startReady(); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) awaitVerdict() verdict.Verdict {
	began := time.Now()
	for changed, yielded := began, 0; ; {
		time.Sleep(time.Second)
		v := w.recorder.judge()
		if v.Yielded > yielded {
			changed, yielded = time.Now(), v.Yielded
		}
		limit := quiet
		if v.Has(verdict.Unfilled) {
			limit = quietWhileOpen
		}
		if len(v.Findings) == 0 || time.Since(changed) > limit || time.Since(began) > mostCalm {
			w.recorder.say("", "%d breaches after %s", len(v.Findings), time.Since(began))
			return v
		}
	}
}

func (w *world) close() (err error) {
	for _, m := range slices.Backward(w.machines) {
		m.kill()
		err = cmp.Or(err, m.disk.close())
	}
	return err
}
