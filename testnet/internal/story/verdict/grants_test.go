package verdict

import (
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

func vIs(op judge.Op, operand string) judge.Condition {
	return judge.Compare(judge.Attribute{Name: "v", Field: "v"}, op, operand)
}

// widened has the subscriber hold a grant for the first two events, and from some time on one for the third.
func (d draft) widened(from int) draft {
	d.sub.Grants = []*Grant{{Allows: vIs(judge.Less, "2")}, {Allows: vIs(judge.Equal, "2"), From: at(from), Opens: at(from)}}
	return d
}

// narrowed has it hold a grant for all, and from some time on one for the first two events.
func (d draft) narrowed(from int) draft {
	d.sub.Grants = []*Grant{{Until: at(from)}, {Allows: vIs(judge.Less, "2"), From: at(from), Opens: at(from)}}
	return d
}

// overPast has the third event granted long after it was published, and then a new subscription ask for everything.
func (d draft) overPast() draft {
	g := d.widened(300).sub.Grants[1]
	g.Opens, g.OverPast = time.Time{}, true
	d.sub.Durable, d.sub.All = false, true
	d.sub.Sessions = []*Session{d.last}
	return d
}

// heldByAnother has the third event's pattern in force from the start.
func (d draft) heldByAnother() draft {
	d.Subscribers = append(d.Subscribers, &Subscriber{Type: "t", Grants: []*Grant{{Allows: vIs(judge.Equal, "2")}}})
	return d
}

func (d draft) readableFrom(seconds int) draft { d.last.ReadableFrom = at(seconds); return d }

func TestTheJudgeFollowsChangesOfGrants(t *testing.T) {
	unlisted := Yield{Gap: &Gap{Publisher: "pub", Feed: "f", First: 3, Unlisted: true}}
	cutOff := func(d draft) draft { return d.outage("pub", 55, 130).stored() }
	judgeAll(t, []madeUp{
		{"granted in time", kept, func(d draft) { d.widened(60) }},
		{"granted in time, and missing", SilentLoss, func(d draft) { d.widened(60).lacks() }},
		{"granted a moment before", kept, func(d draft) { d.widened(118).lacks() }},
		{"granted while the key server was away", kept, func(d draft) { d.widened(60).outage(KeyServer, 55, 119).stored().lacks() }},
		{"granted too late", Unwanted, func(d draft) { d.widened(300) }},
		{"granted too late, and missing", kept, func(d draft) { d.widened(300).lacks() }},

		{"again under changed grants", kept, func(d draft) { d.widened(60).first.Yields = []Yield{{At: at(40), Event: 0}} }},
		{"twice under changed grants", Repeat, func(d draft) { d.widened(60).gets(e0, e1, e2, e2) }},

		{"read after it was taken away", Unwanted, func(d draft) { d.narrowed(55) }},
		{"read just after it was taken away", kept, func(d draft) { d.narrowed(118) }},
		{"taken away before it was read", kept, func(d draft) { d.narrowed(300).lacks() }},
		{"still granted, and missing", SilentLoss, func(d draft) { d.narrowed(300).gets(e0) }},
		{"still granted, by a pattern that came later", kept, func(d draft) { d.narrowed(300).readableFrom(300).gets() }},

		{"unlisted at a publisher that was cut off", kept, func(d draft) { cutOff(d.widened(60)).lacks(unlisted) }},
		{"unlisted there, in silence", SilentLoss, func(d draft) { cutOff(d.widened(60)).outage("sub", 499, 501).lacks() }},
		{"unlisted at one that had heard", Needless, func(d draft) { d.widened(60).gets(e0, e1, unlisted, e2) }},
		{"unlisted after a restore", kept, func(d draft) {
			d.HeadLosses = []time.Time{at(200)}
			d.widened(60).gets(e0, e1, unlisted, e2)
		}},
		{"unlisted without any change", Needless, func(d draft) { d.gets(e0, e1, unlisted, e2) }},
		{"unlisted, but open to an older grant", SilentLoss, func(d draft) {
			d.widened(300).sub.Grants[0].Allows = vIs(judge.Less, "9")
			d.lacks(unlisted)
		}},

		{"the past came", kept, func(d draft) { d.overPast() }},
		{"the past is missing", SilentLoss, func(d draft) { d.overPast().lacks() }},
		{"the past had no such pattern", kept, func(d draft) { d.overPast().readableFrom(300).lacks() }},
		{"the past had the pattern", SilentLoss, func(d draft) { d.overPast().heldByAnother().readableFrom(300).lacks() }},
		{"readable only long after the grant", Needless, func(d draft) { d.overPast().readableFrom(400) }},
	})
}
