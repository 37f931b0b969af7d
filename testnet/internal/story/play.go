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
	// The calm spell lasts at least leastCalm, so that repeats can show. It ends as soon as
	// nothing is wrong, or once no event or gap has come for longer than any deadline in
	// docs/delivery.md. That can take long, as gaps may come one feed at a time.
	leastCalm = 10 * time.Second
	quiet     = 90 * time.Second
	mostCalm  = time.Hour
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
	case Backup:
		return w.operator.backUp()
	case Restore, Rebuild:
		return w.operator.restore(step.Action == Rebuild)
	case Promote:
		return w.operator.promote(m)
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

// calmDown mends all faults, and starts all but the publishers, who may never return.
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
			m.start()
			if !m.awaitReady() {
				return fmt.Errorf("%s does not start although nothing is wrong", m.Name)
			}
		}
	}
	return nil
}

func (w *world) awaitVerdict() verdict.Verdict {
	began := time.Now()
	time.Sleep(leastCalm)
	for changed, yielded := began, 0; ; time.Sleep(time.Second) {
		v := w.recorder.judge()
		if v.Yielded > yielded {
			changed, yielded = time.Now(), v.Yielded
		}
		if len(v.Findings) == 0 || time.Since(changed) > quiet || time.Since(began) > mostCalm {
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
