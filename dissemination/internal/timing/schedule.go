package timing

import "slices"

// A Schedule queues the seats that have work to do, so that idle seats cost nothing. The zero Schedule is empty.
type Schedule struct {
	alarms []*Alarm
	// due holds each alarm that waits for Run, once, in the order in which they were woken.
	due []*Alarm
}

// An Alarm is how the parts of one seat ask for that seat to be served.
type Alarm struct {
	schedule *Schedule
	serve    func(allReaders, ticked bool)

	queued, cancelled bool
	// allReaders and ticked are the arguments of the next call of serve.
	allReaders, ticked bool
	wantsTick          bool
}

// Add returns the alarm of a new seat. Run calls serve once the alarm has been woken, and says whether the change
// concerns all of the seat's readers, and whether a tick has passed.
func (s *Schedule) Add(serve func(allReaders, ticked bool)) *Alarm {
	a := &Alarm{schedule: s, serve: serve}
	s.alarms = append(s.alarms, a)
	return a
}

// Run serves the seats that have been woken, including those that serving wakes.
func (s *Schedule) Run() {
	for i := 0; i < len(s.due); i++ {
		a := s.due[i]
		allReaders, ticked := a.allReaders, a.ticked
		a.queued, a.allReaders, a.ticked = false, false, false
		if !a.cancelled {
			a.serve(allReaders, ticked)
		}
	}
	clear(s.due)
	s.due = s.due[:0]
}

// Wake has the seat served by the next Run, and again after the next tick. Of its readers, only those are served that
// have marked themselves as changed: a publisher may have thousands.
func (a *Alarm) Wake() {
	a.wantsTick = true
	if !a.queued {
		a.queued = true
		a.schedule.due = append(a.schedule.due, a)
	}
}

// WakeReaders is like Wake, but has all of the seat's readers served.
func (a *Alarm) WakeReaders() {
	a.allReaders = true
	a.Wake()
}

// WakeEverySeat calls WakeReaders on all alarms of the same schedule.
func (a *Alarm) WakeEverySeat() {
	for _, other := range a.schedule.alarms {
		other.WakeReaders()
	}
}

// WantTick has the seat served after the next tick. Whatever waits for a deadline must call it again each time that it
// is served.
func (a *Alarm) WantTick() { a.wantsTick = true }

// Tick wakes the seat and all its readers if it wanted a tick, and reports whether it did.
func (a *Alarm) Tick() bool {
	if !a.wantsTick {
		return false
	}
	a.WakeReaders()
	a.ticked, a.wantsTick = true, false
	return true
}

// Cancel makes sure that the seat is never served again.
func (a *Alarm) Cancel() {
	a.cancelled = true
	a.schedule.alarms = slices.DeleteFunc(a.schedule.alarms, func(other *Alarm) bool { return other == a })
}
