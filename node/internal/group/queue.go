package group

import (
	"cmp"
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
	tickets []uint64
	// due is when it may be tried again.
	due time.Time

	// holder is the worker that has it, or nil. Its AckWait counts from since, and last is set if it is the job's last try.
	holder *member
	since  time.Time
	last   bool

	// stored is set if the job may be on disk, and finished once it has been acknowledged.
	stored, finished bool
}

// A member is a worker, as the queue sees it.
type member struct {
	Settings
	// jobs are in the order in which the worker was given them.
	jobs []*job
	// unresponsive is set from when it lets a job run out of time until it next answers for one.
	unresponsive bool
}

// A queue decides which worker gets which message, and when one is dead. It does no I/O and reads no clock.
//
// A worker may hold several jobs, and when it dies or stalls nobody knows which one was to blame. All of them have used a
// try. So that one bad event does not take its neighbours with it, a job that keeps failing in that way is tried alone.
type queue struct {
	ledger
	members []*member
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
	at, _ := slices.BinarySearchFunc(q.retries, j, func(a, b *job) int { return cmp.Or(a.due.Compare(b.due), cmp.Compare(a.ID, b.ID)) })
	q.retries = slices.Insert(q.retries, at, j)
}

// next returns the job that a worker may have now, or nil.
func (q *queue) next(m *member, now time.Time) *job {
	// A worker that seems frozen gets one new job at a time, by which it can show that it is not. It would use up a
	// retry's tries, so it gets those only if no other worker takes them.
	benched := m.unresponsive && slices.ContainsFunc(q.members, func(other *member) bool { return !other.unresponsive })
	busy := len(m.jobs) > 0
	if busy && (benched || m.jobs[0].Alone || m.MaxUnacked > 0 && len(m.jobs) >= m.MaxUnacked) {
		return nil
	}
	if len(q.retries) > 0 {
		switch retry := q.retries[0]; {
		case retry.due.After(now) && m.Exclusive:
			return nil // Later events would overtake it.
		case retry.due.After(now), benched && now.Sub(retry.due) < m.AckWait:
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
func (q *queue) give(j *job, m *member, now time.Time) (ticket uint64) {
	if len(q.fresh) > 0 && q.fresh[0] == j {
		q.fresh[0], q.fresh, q.freshBytes = nil, q.fresh[1:], q.freshBytes-j.size
	} else {
		q.retries[0], q.retries = nil, q.retries[1:]
	}
	j.Tries++
	j.holder, j.since, j.last = m, now, j.Tries >= m.MaxDeliver
	j.Final = j.last && j.Alone
	m.jobs, q.changed[j] = append(m.jobs, j), true

	q.lastTicket++
	j.tickets, q.byTicket[q.lastTicket] = append(j.tickets, q.lastTicket), j
	return q.lastTicket
}

// takeBack takes a job from its worker. The jobs that it was given later wait no less than from the given time, since a
// worker that does one after another cannot have begun them before.
func (q *queue) takeBack(j *job, laterSince time.Time) {
	m := j.holder
	at := slices.Index(m.jobs, j)
	if at == 0 {
		m.jobs[0], m.jobs = nil, m.jobs[1:]
	} else {
		m.jobs = slices.Delete(m.jobs, at, at+1)
	}
	if at < len(m.jobs) && m.jobs[at].since.Before(laterSince) {
		m.jobs[at].since = laterSince
	}
	j.holder, j.Final, q.changed[j] = nil, false, true
}

// issued reports whether a ticket is one of this queue's.
func (q *queue) issued(ticket uint64) bool { return q.startTicket < ticket && ticket <= q.lastTicket }

// ack finishes a ticket's job, even if that has since been given to another worker.
func (q *queue) ack(ticket uint64, now time.Time) {
	j := q.byTicket[ticket]
	switch {
	case j == nil:
		return
	case j.holder == nil:
		q.retries = slices.DeleteFunc(q.retries, func(other *job) bool { return other == j })
	case j.isHeldUnder(ticket):
		j.holder.unresponsive = false
		q.takeBack(j, now)
	default:
		q.takeBack(j, j.since)
	}
	q.dropTickets(j)
	q.finish(j)
}

func (j *job) isHeldUnder(ticket uint64) bool {
	return j.holder != nil && j.tickets[len(j.tickets)-1] == ticket
}

// nak ends a try. It does nothing if that has ended already.
func (q *queue) nak(ticket uint64, now time.Time) {
	j := q.byTicket[ticket]
	if j == nil || !j.isHeldUnder(ticket) {
		return
	}
	m := j.holder
	q.takeBack(j, now)
	m.unresponsive, j.Alone = false, false
	// The worker has said that it did not do the job, so this ticket must not finish it later.
	delete(q.byTicket, ticket)
	if j.last {
		q.kill(j, reasonNak, now)
		return
	}
	const mostDoublings = 20
	q.schedule(j, now.Add(min(firstPause<<min(j.Tries-1, mostDoublings), m.AckWait)))
}

// expire ends the tries that have run out of time.
func (q *queue) expire(now time.Time) {
	for _, m := range q.members {
		for len(m.jobs) > 0 && now.Sub(m.jobs[0].since) >= m.AckWait {
			j := m.jobs[0]
			q.takeBack(j, j.since)
			m.unresponsive = true
			if j.last {
				q.kill(j, reasonAckWait, now)
			} else {
				q.suspect(j, m, now)
			}
		}
	}
}

// suspect schedules a job whose worker gave no answer.
func (q *queue) suspect(j *job, m *member, now time.Time) {
	j.Alone = j.Tries >= min(2, m.MaxDeliver-1)
	q.schedule(j, now)
}

// remove takes a worker out. Its jobs have used a try, unless untried says that it had not begun them.
func (q *queue) remove(m *member, untried bool, now time.Time) {
	q.members = slices.DeleteFunc(q.members, func(other *member) bool { return other == m })
	for len(m.jobs) > 0 {
		j, final := m.jobs[0], m.jobs[0].Final
		q.takeBack(j, j.since)
		switch {
		case untried:
			j.Tries--
			q.dropTickets(j)
			q.schedule(j, now)
		case final:
			q.kill(j, reasonWorkerGone, now)
		default:
			q.suspect(j, m, now)
		}
	}
}

func (q *queue) kill(j *job, reason string, now time.Time) {
	q.dropTickets(j)
	q.bury(j, reason, now)
}

func (q *queue) dropTickets(j *job) {
	for _, ticket := range j.tickets {
		delete(q.byTicket, ticket)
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
