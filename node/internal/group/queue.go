package group

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/message"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// firstPause is how long a message waits after its first nak. Each further one doubles that, up to the worker's AckWait.
const firstPause = 100 * time.Millisecond

// The ways in which a try can fail. A dead letter has the last as its reason.
const (
	reasonNak         = "nak"
	reasonAckWait     = "ack_wait"
	reasonWorkerGone  = "worker_gone"
	reasonNodeStopped = "node_stopped"
)

// A job is a message that is not finished.
type job struct {
	store.Held
	size int
	// tickets has one for each try since the group started. Any that has had no nak can acknowledge the job.
	tickets []ticket
	// due is when it may be tried again.
	due time.Time

	// holder is the worker that has it, or nil. Unless the job is Parked, that worker's AckWait counts from since.
	holder *assignee
	since  time.Time

	// stored is set if the job may be on disk, and finished once it has been acknowledged.
	stored, finished bool
}

// A ticket stands for one try.
type ticket struct {
	number uint64
	to     *assignee
}

// An assignee is a worker, as the queue sees it.
type assignee struct {
	Settings
	// jobs are in the order in which the worker was given them.
	jobs []*job
	// parked has those that it keeps without a time limit.
	parked map[*job]bool
	// unresponsive is set from when it lets a job run out of time until it next answers for one.
	unresponsive bool
}

func (a *assignee) isFull() bool { return a.MaxUnacked > 0 && len(a.jobs) >= a.MaxUnacked }

// hadLastTry reports whether a job that the worker has failed is out of tries.
func (a *assignee) hadLastTry(j *job) bool { return j.Tries >= a.MaxDeliver }

// A queue decides which worker gets which message, and when one is dead. It does no I/O and reads no clock.
//
// A worker may hold several jobs, and when it dies or stalls nobody knows which one was to blame. All of them have used a
// try. So that one bad event does not take its neighbours with it, a job that keeps failing in that way is tried alone.
type queue struct {
	ledger
	assignees []*assignee
	// fresh has the jobs that have not been tried, in order, and retries those to be tried again, by when they are due.
	fresh, retries []*job
	freshBytes     int

	byTicket map[uint64]*job
	// The tickets that have been given out follow startTicket, up to lastTicket.
	startTicket, lastTicket uint64
}

func newQueue(startTicket uint64) queue {
	return queue{
		ledger: ledger{changed: map[*job]bool{}}, byTicket: map[uint64]*job{},
		startTicket: startTicket, lastTicket: startTicket,
	}
}

// join adds a worker.
func (q *queue) join(s Settings) *assignee {
	a := &assignee{Settings: s, parked: map[*job]bool{}}
	q.assignees = append(q.assignees, a)
	return a
}

// add takes a message that has just been read.
func (q *queue) add(m message.Message) {
	q.lastID++
	j := q.admit(store.Held{ID: q.lastID, Message: m})
	q.changed[j] = true
	q.enqueue(j)
}

func (q *queue) enqueue(j *job) { q.fresh, q.freshBytes = append(q.fresh, j), q.freshBytes+j.size }

// restore takes a message that is on disk. If a worker had it then, the node has stopped in the middle of that try.
func (q *queue) restore(held store.Held, now time.Time) {
	if held.Parked {
		held.Parked, held.Tries = false, held.Tries-1
	}
	j := q.admit(held)
	switch j.stored = true; {
	case j.Final:
		q.kill(j, reasonNodeStopped, now)
	case j.Tries == 0:
		q.enqueue(j)
	default:
		j.Alone = j.Alone || j.Tries >= 2
		q.schedule(j, now)
	}
}

func (q *queue) schedule(j *job, due time.Time) {
	j.due = due
	at, _ := slices.BinarySearchFunc(q.retries, j, func(x, y *job) int { return cmp.Or(x.due.Compare(y.due), cmp.Compare(x.ID, y.ID)) })
	q.retries = slices.Insert(q.retries, at, j)
}

// next returns the job that a worker may have now, or nil.
func (q *queue) next(a *assignee, now time.Time) *job {
	// A worker that seems frozen gets one new job at a time, by which it can show that it is not. It would use up a
	// retry's tries, so it gets those only if no other worker takes them.
	benched := a.unresponsive && slices.ContainsFunc(q.assignees, func(other *assignee) bool { return !other.unresponsive })
	busy := len(a.jobs) > 0
	if busy && (benched || a.jobs[0].Alone || a.isFull()) {
		return nil
	}
	if len(q.retries) > 0 {
		switch retry := q.retries[0]; {
		case retry.due.After(now) && a.Exclusive:
			return nil // Later events would overtake it.
		case retry.due.After(now), benched && now.Sub(retry.due) < a.AckWait:
		case retry.Alone && busy:
			return nil // Given new jobs, the worker might never be free for this one.
		default:
			return retry
		}
	}
	if len(q.fresh) > 0 {
		return q.fresh[0]
	}
	return nil
}

// give hands a worker the job that next has returned, and returns the ticket of this try.
func (q *queue) give(j *job, a *assignee, now time.Time) uint64 {
	if len(q.fresh) > 0 && q.fresh[0] == j {
		q.fresh[0], q.fresh, q.freshBytes = nil, q.fresh[1:], q.freshBytes-j.size
	} else {
		q.retries[0], q.retries = nil, q.retries[1:]
	}
	j.Tries++
	j.holder, j.since, j.Final = a, now, j.Alone && a.hadLastTry(j)
	a.jobs, q.changed[j] = append(a.jobs, j), true

	q.lastTicket++
	j.tickets, q.byTicket[q.lastTicket] = append(j.tickets, ticket{q.lastTicket, a}), j
	return q.lastTicket
}

// takeBack takes a job from its worker. The jobs that it was given later wait no less than from the given time, since a
// worker that does one after another cannot have begun them before.
func (q *queue) takeBack(j *job, laterSince time.Time) {
	a := j.holder
	j.holder, j.Final, q.changed[j] = nil, false, true
	if j.Parked {
		delete(a.parked, j)
		q.setParked(j, false)
		return
	}
	at := slices.Index(a.jobs, j)
	if at == 0 {
		a.jobs[0], a.jobs = nil, a.jobs[1:]
	} else {
		a.jobs = slices.Delete(a.jobs, at, at+1)
	}
	if at < len(a.jobs) && a.jobs[at].since.Before(laterSince) {
		a.jobs[at].since = laterSince
	}
}

// issued reports whether a ticket is one of this queue's.
func (q *queue) issued(number uint64) bool { return q.startTicket < number && number <= q.lastTicket }

// isHeldUnder reports whether a ticket is that of a try that is not over. It may be called on nil.
func (j *job) isHeldUnder(number uint64) bool {
	return j != nil && j.holder != nil && j.tickets[len(j.tickets)-1].number == number
}

// withdraw takes a ticket's job from wherever it is, even if that is with another worker by now.
func (q *queue) withdraw(j *job, number uint64, now time.Time) {
	switch {
	case j.holder == nil:
		q.retries = slices.DeleteFunc(q.retries, func(other *job) bool { return other == j })
	case j.isHeldUnder(number):
		j.holder.unresponsive = false
		q.takeBack(j, now)
	default:
		q.takeBack(j, j.since)
	}
}

// ack finishes a ticket's job.
func (q *queue) ack(number uint64, now time.Time) {
	if j := q.byTicket[number]; j != nil {
		q.withdraw(j, number, now)
		q.dropTickets(j)
		q.finish(j)
	}
}

// park leaves a ticket's job with the worker that was given the ticket, if that is still there.
func (q *queue) park(number uint64, now time.Time) {
	j := q.byTicket[number]
	if j == nil || j.Parked {
		return
	}
	at := slices.IndexFunc(j.tickets, func(t ticket) bool { return t.number == number })
	try := j.tickets[at]
	if !slices.Contains(q.assignees, try.to) {
		return
	}
	q.withdraw(j, number, now)
	j.holder, try.to.parked[j], j.tickets = try.to, true, append(slices.Delete(j.tickets, at, at+1), try)
	j.Alone = false
	q.setParked(j, true)
}

func (q *queue) isParked(number uint64) bool {
	return q.byTicket[number] != nil && q.byTicket[number].Parked
}

// nak ends a try. It does nothing if that has ended already.
func (q *queue) nak(number uint64, now time.Time) {
	j := q.byTicket[number]
	if !j.isHeldUnder(number) {
		return
	}
	a := j.holder
	q.withdraw(j, number, now)
	// The worker has said that it did not do the job, so this ticket must not finish it later.
	delete(q.byTicket, number)
	if j.Alone = false; a.hadLastTry(j) {
		q.kill(j, reasonNak, now)
		return
	}
	const mostDoublings = 20
	q.schedule(j, now.Add(min(firstPause<<min(j.Tries-1, mostDoublings), a.AckWait)))
}

// giveBack ends a try as if it had not been made. It does nothing if that has ended already.
func (q *queue) giveBack(number uint64, now time.Time) {
	if j := q.byTicket[number]; j.isHeldUnder(number) {
		q.refund(j, now)
	}
}

func (q *queue) refund(j *job, now time.Time) {
	q.takeBack(j, j.since)
	j.Tries--
	q.dropTickets(j)
	q.schedule(j, now)
}

// expire ends the tries that have run out of time.
func (q *queue) expire(now time.Time) {
	for _, a := range q.assignees {
		for len(a.jobs) > 0 && now.Sub(a.jobs[0].since) >= a.AckWait {
			j := a.jobs[0]
			q.takeBack(j, j.since)
			a.unresponsive = true
			if a.hadLastTry(j) {
				q.kill(j, reasonAckWait, now)
			} else {
				q.suspect(j, a, now)
			}
		}
	}
}

// suspect schedules a job whose worker gave no answer.
func (q *queue) suspect(j *job, a *assignee, now time.Time) {
	j.Alone = j.Tries >= min(2, a.MaxDeliver-1)
	q.schedule(j, now)
}

// remove takes a worker out. Its jobs have used a try, unless they are parked or untried says that it had not begun them.
func (q *queue) remove(a *assignee, untried bool, now time.Time) {
	q.assignees = slices.DeleteFunc(q.assignees, func(other *assignee) bool { return other == a })
	for _, j := range slices.SortedFunc(maps.Keys(a.parked), func(x, y *job) int { return cmp.Compare(x.ID, y.ID) }) {
		q.refund(j, now)
	}
	for len(a.jobs) > 0 {
		j := a.jobs[0]
		if untried {
			q.refund(j, now)
			continue
		}
		final := j.Final
		if q.takeBack(j, j.since); final {
			q.kill(j, reasonWorkerGone, now)
		} else {
			q.suspect(j, a, now)
		}
	}
}

func (q *queue) kill(j *job, reason string, now time.Time) {
	q.dropTickets(j)
	q.bury(j, reason, now)
}

func (q *queue) dropTickets(j *job) {
	for _, t := range j.tickets {
		delete(q.byTicket, t.number)
	}
	j.tickets = nil
}

// hasGivenUpTo reports whether every job up to an id has had its first try.
func (q *queue) hasGivenUpTo(id uint64) bool {
	return (len(q.fresh) == 0 || q.fresh[0].ID > id) &&
		!slices.ContainsFunc(q.retries, func(j *job) bool { return j.ID <= id && len(j.tickets) == 0 })
}

// wantsMore reports whether to read another message.
func (q *queue) wantsMore(limits Limits) bool {
	return len(q.fresh) < readAhead && q.freshBytes < readAheadBytes && q.atLimit(limits) == ""
}
