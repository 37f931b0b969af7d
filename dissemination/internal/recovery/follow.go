package recovery

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/timing"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// In push and push-pull gossip a seat follows a few others. For a while they then send it their new events, or only
// their watermarks, without being asked.
const (
	// FollowLease is how long a peer pushes after being asked to.
	FollowLease = 10 * time.Second
	// maxFollowers bounds the followers of one feed at one seat, and maxFollowersPerPeer those of one peer among them.
	maxFollowers        = 32
	maxFollowersPerPeer = maxFollowers / 8
	// hintDelay is how long a seat's links are given to bring what a followed peer already has.
	hintDelay = 200 * time.Millisecond
)

// A follower is a peer that has asked for what comes next in a feed.
type follower struct {
	*Request
	until time.Time
}

// A hint is a position that a followed peer has reached, and the time at which it will count as a hole here.
type hint struct {
	at  eventlog.Position
	due time.Time
}

func (s *Seat) askToFollow(f *Feed) {
	settings, log, now := &s.puller.settings, f.log, s.clock.Now
	growing := log.Live && !log.Feed.Closed && !log.Feed.Stopped(now)
	wanted := !f.copy.Declined() && f.copy.Own().Usable()
	if settings.Follow == wire.Follow_FOLLOW_NOTHING || !growing || !wanted || now.Before(f.followUntil) {
		return
	}
	for _, to := range s.puller.drawNearby(s.config.ID, settings.FanOut) {
		f.followUntil = now.Add(FollowLease - timing.SweepInterval)
		request := &wire.Pull{Interest: log.Scope.Interest(f.copy.Own().Interest), Follow: settings.Follow}
		s.puller.stats.Digests++
		s.puller.send(&pull{seat: s, feed: f, to: to, scope: log.Scope}, request)
	}
}

// noteHint remembers that a followed peer is ahead, unless an earlier hint is still waiting.
func (f *Feed) noteHint(at eventlog.Position, now time.Time) {
	if f.hint.at <= f.log.Reached && at > f.log.Reached {
		f.hint = hint{at: min(at, f.log.Feed.Last), due: now.Add(hintDelay)}
	}
}

// heedHint treats as a hole what a followed peer has had for a while and the links have not brought.
func (s *Seat) heedHint(f *Feed) {
	switch {
	case f.hint.at <= f.log.Reached:
	case s.clock.Now.Before(f.hint.due):
		s.config.Alarm.WantTick()
	default:
		f.Promise(f.hint.at)
		f.hint = hint{}
	}
}

// addFollower takes a request to follow. It replaces any earlier one from the same seat.
func (r *Responder) addFollower(q *Request) {
	r.AnswerEmpty(q)
	f := q.inMemory()
	if f == nil || !f.log.Live {
		return
	}
	f.followers = slices.DeleteFunc(f.followers, func(old follower) bool {
		sameSeat := old.From == q.From && old.GetRequest().GetSeat() == q.GetRequest().GetSeat()
		return sameSeat || r.clock.Now.After(old.until)
	})
	ofPeer := 0
	for _, other := range f.followers {
		if other.From == q.From {
			ofPeer++
		}
	}
	if len(f.followers) >= maxFollowers || ofPeer >= maxFollowersPerPeer {
		r.drops.Add(drops.OverLimit)
		return
	}
	f.followers = append(f.followers, follower{q, r.clock.Now.Add(FollowLease)})
}

// Push tells a few followers of each of a seat's feeds about the events that have come since the last call.
func (r *Responder) Push(s *Seat) {
	for _, f := range s.feeds {
		from := f.pushed
		f.pushed = f.log.Reached
		if from < f.pushed && len(f.followers) > 0 {
			r.push(f, from)
		}
	}
}

func (r *Responder) push(f *Feed, from eventlog.Position) {
	f.followers = slices.DeleteFunc(f.followers, func(to follower) bool { return r.clock.Now.After(to.until) })
	told := 0
	for _, i := range r.random.Perm(len(f.followers)) {
		to := f.followers[i]
		x := eventlog.Excerpt{Selection: to.selection, At: from}
		readLog(f.log, &x, f.log.Reached, to.scope)
		if len(x.Batches) == 0 {
			continue
		}
		if to.GetFollow() == wire.Follow_FOLLOW_EVENTS {
			r.sendData(to.Request, from, x.WithTail())
		} else {
			r.sendWatermark(to.Request, x.Batches[len(x.Batches)-1])
		}
		told++
		if told == r.fanOut {
			return
		}
	}
}
