package task

import (
	"slices"
	"sync"
	"time"
)

// patience is how long a wait goes unmentioned.
const patience = time.Second

// waits lists the waits that have not ended. Its lock also guards their fields.
type waits struct {
	mu   sync.Mutex
	list []*Wait
}

// A Wait tells the user what holds one task up. It says nothing for the first second,
// and from then on reports each change.
type Wait struct {
	all    *waits
	report func(what string)
	timer  *time.Timer

	what    string
	overdue bool
}

// StartWait returns a Wait that reports to the given function or, if that is nil, to
// the log. The caller must End it.
func (g *Group) StartWait(report func(what string)) *Wait {
	if report == nil {
		report = g.logWait
	}
	w := &Wait{all: &g.waits, report: report}
	g.waits.mu.Lock()
	defer g.waits.mu.Unlock()
	g.waits.list = append(g.waits.list, w)
	w.timer = time.AfterFunc(patience, func() { w.update(func() { w.overdue = true }) })
	return w
}

func (g *Group) logWait(what string) { g.Log.Info("waiting for " + what) }

// Waiting returns all that the node has been waiting for for over a second.
func (g *Group) Waiting() (whats []string) {
	g.waits.mu.Lock()
	defer g.waits.mu.Unlock()
	for _, w := range g.waits.list {
		if what := w.shown(); what != "" && !slices.Contains(whats, what) {
			whats = append(whats, what)
		}
	}
	return whats
}

// Set says what is awaited, in words that follow "waiting for".
func (w *Wait) Set(what string) { w.update(func() { w.what = what }) }

// End says that the task has gone on.
func (w *Wait) End() {
	w.timer.Stop()
	w.update(func() {
		w.what = ""
		w.all.list = slices.DeleteFunc(w.all.list, func(other *Wait) bool { return other == w })
	})
}

func (w *Wait) update(change func()) {
	w.all.mu.Lock()
	before := w.shown()
	change()
	after := w.shown()
	w.all.mu.Unlock()
	if after != before && after != "" {
		w.report(after)
	}
}

func (w *Wait) shown() string {
	if !w.overdue {
		return ""
	}
	return w.what
}
