package node

import (
	"slices"
	"sync"
	"time"
)

// patience is how long a wait goes unmentioned.
const patience = time.Second

// waits lists what the node is waiting for.
type waits struct {
	mu   sync.Mutex
	list []*wait
}

// A wait is one task's delay. Once it has lasted, each change is reported.
type wait struct {
	all    *waits
	report func(what string)
	timer  *time.Timer

	what    string
	overdue bool
}

// startWait reports to the given function or, if that is nil, to the log.
func (n *Node) startWait(report func(what string)) *wait {
	if report == nil {
		report = func(what string) { n.log.Info("waiting for " + what) }
	}
	w := &wait{all: &n.waits, report: report}
	n.waits.mu.Lock()
	defer n.waits.mu.Unlock()
	n.waits.list = append(n.waits.list, w)
	w.timer = time.AfterFunc(patience, func() { w.update(func() { w.overdue = true }) })
	return w
}

func (w *wait) set(what string) { w.update(func() { w.what = what }) }

func (w *wait) update(change func()) {
	w.all.mu.Lock()
	before := w.shown()
	change()
	after := w.shown()
	w.all.mu.Unlock()
	if after != before && after != "" {
		w.report(after)
	}
}

func (w *wait) shown() string {
	if !w.overdue {
		return ""
	}
	return w.what
}

func (w *wait) end() {
	w.timer.Stop()
	w.update(func() {
		w.what = ""
		w.all.list = slices.DeleteFunc(w.all.list, func(other *wait) bool { return other == w })
	})
}

func (all *waits) current() []string {
	all.mu.Lock()
	defer all.mu.Unlock()
	var whats []string
	for _, w := range all.list {
		if what := w.shown(); what != "" && !slices.Contains(whats, what) {
			whats = append(whats, what)
		}
	}
	return whats
}
