package dissemination

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// followLease is how long a partner pushes after being asked to.
	followLease  = 10 * time.Second
	maxFollowers = 32
	// rumourDelay is the start that a seat's links get on what a partner has.
	rumourDelay = 200 * time.Millisecond
)

// A follower is a partner that has asked for what comes next in a feed.
type follower struct {
	*question
	until time.Time
}

// A rumour is a number that a partner has reached, and when it will be acted on.
type rumour struct {
	at  mark
	due time.Time
}

func (r *Router) askToFollow(t *track) {
	k := t.feed
	if r.Form == Pull || !t.live || t.declined || k.closed || r.stopped(k) || !t.own.usable() || r.now.Before(t.followUntil) {
		return
	}
	follow := wire.Follow_FOLLOW_WATERMARKS
	if r.Form == Push {
		follow = wire.Follow_FOLLOW_EVENTS
	}
	for _, partner := range r.draw(r.Neighbourhood.Partners(t.hub.seat), r.FanOut, evenly) {
		t.followUntil = r.now.Add(followLease - sweepInterval)
		r.stats.Digests++
		r.sendPull(&pull{hub: t.hub, track: t, partner: partner, scope: t.scope}, &wire.Pull{Interest: t.interest(), Follow: follow})
	}
}

func (r *Router) addFollower(q *question) {
	r.answer(q, &wire.Answer{})
	t := q.track()
	if t == nil || !t.live {
		return
	}
	t.followers = slices.DeleteFunc(t.followers, func(f *follower) bool {
		return r.now.After(f.until) || (f.from == q.from && f.GetRequest().GetSeat() == q.GetRequest().GetSeat())
	})
	own := slices.DeleteFunc(slices.Clone(t.followers), func(f *follower) bool { return f.from != q.from })
	if len(t.followers) >= maxFollowers || len(own) >= maxFollowers/8 {
		r.Drops.Add(drops.OverLimit)
		return
	}
	t.followers = append(t.followers, &follower{q, r.now.Add(followLease)})
}

// push tells a few followers of the events that have come since the last call.
func (r *Router) push(t *track) {
	from := t.pushed
	if t.pushed = t.reached; from >= t.reached || len(t.followers) == 0 {
		return
	}
	t.followers = slices.DeleteFunc(t.followers, func(f *follower) bool { return r.now.After(f.until) })
	told := 0
	for _, i := range r.random.Perm(len(t.followers)) {
		to := t.followers[i]
		f := framer{selection: to.selection, at: from}
		if t.gather(&f, t.reached, to.scope); len(f.batches) == 0 {
			continue
		}
		if last := f.batches[len(f.batches)-1]; to.GetFollow() == wire.Follow_FOLLOW_EVENTS {
			r.answerData(to.question, from, f.whole())
		} else {
			r.answerData(to.question, last.Last(), []*feed.Batch{last.Head()})
		}
		if told++; told == r.FanOut {
			return
		}
	}
}

func (r *Router) hearRumour(t *track, at mark) {
	if t.rumour.at <= t.reached && at > t.reached {
		t.rumour = rumour{at: min(at, t.feed.last), due: r.now.Add(rumourDelay)}
	}
}

// heedRumour treats as a hole what a partner has and the links have not brought.
func (r *Router) heedRumour(t *track) {
	switch {
	case t.rumour.at <= t.reached:
	case r.now.Before(t.rumour.due):
		t.hub.busy = true
	default:
		t.promised, t.rumour = max(t.promised, t.rumour.at), rumour{}
	}
}
