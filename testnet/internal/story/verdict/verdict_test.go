package verdict

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

func at(seconds int) time.Time { return time.Unix(1_900_000_000+int64(seconds), 0) }

// A draft is a made-up history. As it comes, pub has published events 0 to 2 in feed f, at 100, 110
// and 120 seconds, and has stopped. A durable subscriber was ready before that, was away, and then got them.
type draft struct {
	*History
	sub         *Subscriber
	first, last *Session
	// third is event 2.
	third *Event
}

func newDraft(t *testing.T) draft {
	d := draft{first: &Session{Began: at(0), Ready: at(1), Ended: at(50)}, last: &Session{Began: at(499), Ready: at(500)}}
	d.sub = &Subscriber{Name: "sub", Type: "t", Durable: true, Grants: []*Grant{{}}, Sessions: []*Session{d.first, d.last}}
	d.History = &History{
		End: at(1000), Retain: map[string]time.Duration{"t": time.Hour}, HasRelay: true,
		Subscribers: []*Subscriber{d.sub}, Revoked: map[string]time.Time{},
	}
	for id := range 3 {
		content, err := judge.ParseEvent(fmt.Appendf(nil, `{"v": %d}`, id))
		if err != nil {
			t.Fatal(err)
		}
		d.Events = append(d.Events, &Event{
			ID: id, Publisher: "pub", Type: "t", Content: content, Granted: true,
			Opened: at(0), Began: at(100 + 10*id), At: at(100 + 10*id), Accepted: true, Feed: "f", Seq: uint64(id + 1),
		})
	}
	d.third = d.Events[2]
	d.gets(e0, e1, e2)
	return d
}

var (
	e0, e1, e2 = Yield{Event: 0}, Yield{Event: 1}, Yield{Event: 2}
	late1      = Yield{Event: 1, Late: true}
	caughtUp   = Yield{CaughtUp: true}
)

func numbers(feed string, first, last uint64) Yield {
	return Yield{Gap: &Gap{Publisher: "pub", Feed: feed, First: first, Last: last}}
}

func times(publisher string, from, until int) Yield {
	return Yield{Gap: &Gap{Publisher: publisher, From: at(from), Until: at(until)}}
}

func open(y Yield) Yield {
	gap := *y.Gap
	gap.Open = true
	return Yield{Gap: &gap}
}

// yields replaces what the last session was given, all at 520 seconds.
func (d draft) yields(yields ...Yield) {
	d.last.Yields = slices.Clone(yields)
	for i := range yields {
		d.last.Yields[i].At = at(520)
	}
}

// gets is yields, followed by the end of the backlog.
func (d draft) gets(yields ...Yield) { d.yields(append(yields, caughtUp)...) }

// lacks has the third event go missing, and these gaps be told.
func (d draft) lacks(gaps ...Yield) { d.gets(append([]Yield{e0, e1}, gaps...)...) }

func (d draft) flushed() draft { d.third.Flushed = at(121); return d }
func (d draft) stored() draft  { d.flushed().third.Stored = at(121); return d }
func (d draft) ordered() draft { d.sub.Ordered = true; return d }

// brief has the third event expire 20 seconds after the last session began.
func (d draft) brief() draft {
	d.Retain["t"] = 399 * time.Second
	d.Events[0].At, d.Events[1].At = at(120), at(120)
	return d
}

// back has the publisher's node run from some time to the end.
func (d draft) back(from int) draft {
	d.Runs = append(d.Runs, &Span{Of: "pub", From: at(from)})
	return d
}

func (d draft) outage(of string, from, until int) draft {
	d.Outages = append(d.Outages, &Span{Of: of, From: at(from), Until: at(until)})
	return d
}

func (d draft) keyLost(made, lost int) draft {
	d.LostKeys = append(d.LostKeys, &Span{From: at(made), Until: at(lost)})
	return d
}

// unrecorded keeps the third event's feed from the key server.
func (d draft) unrecorded() draft { return d.outage(KeyServer, 90, 130) }

// A madeUp is a change to the draft, and the one kind of breach that it makes.
type madeUp struct {
	name   string
	want   Breach
	change func(d draft)
}

const kept = ""

func TestTheJudgeOnMadeUpHistories(t *testing.T) {
	below2 := judge.Compare(judge.Attribute{Name: "v", Field: "v"}, judge.Less, "2")
	below9 := judge.Compare(judge.Attribute{Name: "v", Field: "v"}, judge.Less, "9")
	second, third, wholeFeeds := numbers("f", 2, 2), numbers("f", 3, 3), times("pub", 115, 125)
	early := []Yield{{At: at(40), Event: 0}}
	anew := func(d draft, since time.Time) { d.sub.Durable, d.last.Since = false, since }

	judgeAll(t, []madeUp{
		{"all came", kept, func(draft) {}},

		{"an invented event", Unwanted, func(d draft) { d.gets(e0, e1, e2, Yield{Event: -1}) }},
		{"outside the filter", Unwanted, func(d draft) { d.sub.Filter = below2 }},
		{"of another type", Unwanted, func(d draft) { d.third.Type = "u" }},
		{"outside the publisher's grant", Unwanted, func(d draft) { d.third.Granted = false }},
		{"from before Since", Unwanted, func(d draft) { anew(d, at(108)) }},
		{"filtered out", kept, func(d draft) { d.sub.Filter = below2; d.lacks() }},

		{"read long after a revocation", Leak, func(d draft) { d.Revoked["sub"] = at(55) }},
		{"read just after a revocation", kept, func(d draft) { d.Revoked["sub"] = at(90) }},
		{"read from a publisher that started later", Leak, func(d draft) { d.Revoked["sub"], d.third.Opened = at(90), at(115) }},
		{"read from a publisher that could not know", kept, func(d draft) { d.outage("pub", 50, 130).Revoked["sub"] = at(55) }},
		{"the revoked are owed nothing", kept, func(d draft) { d.Revoked["sub"] = at(400); d.yields() }},

		{"expired before the start", Stale, func(d draft) { d.Retain["t"] = 390 * time.Second }},
		{"expired after the start", kept, func(d draft) { d.brief() }},

		{"twice in a session", Repeat, func(d draft) { d.first.Crashed = true; d.gets(e0, e1, e2, e2) }},
		{"again after a stop", Repeat, func(d draft) { d.first.Yields = early }},
		{"again after a crash", kept, func(d draft) { d.first.Yields, d.first.Crashed = early, true }},
		{"again after it was cut short", kept, func(d draft) { d.first.Yields, d.first.Ended = early, at(40) }},
		{"again in a new subscription", kept, func(d draft) { d.first.Yields = early; anew(d, at(0)) }},
		{"late twice", Repeat, func(d draft) { d.gets(e0, open(second), e2, late1, late1) }},

		{"swapped", Disorder, func(d draft) { d.gets(e0, e2, e1) }},
		{"swapped between sessions", Disorder, func(d draft) { d.first.Yields = []Yield{e2}; d.gets(e0, e1) }},
		{"swapped between seats", kept, func(d draft) { d.sub.Filter = below9; d.gets(e0, e2, e1) }},
		{"swapped between ordered seats", Disorder, func(d draft) { d.sub.Filter = below9; d.ordered().gets(e0, e2, e1) }},
		{"swapped between publishers", kept, func(d draft) { d.third.Publisher = "other"; d.gets(e0, e2, e1) }},
		{"late after an open gap", kept, func(d draft) { d.gets(e0, open(second), e2, late1) }},
		{"late, but not marked", Disorder, func(d draft) { d.gets(e0, open(second), e2, e1) }},
		{"late without a gap", Unannounced, func(d draft) { d.gets(e0, e2, late1) }},
		{"late after a final gap", Unannounced, func(d draft) { d.gets(e0, second, e2, late1) }},
		{"late before its gap", Unannounced, func(d draft) { d.gets(e0, e2, late1, open(second)) }},
		{"late although ordered", Disorder, func(d draft) { d.ordered().gets(e0, second, e2, late1) }},
		{"an open gap although ordered", Disorder, func(d draft) { d.ordered().lacks(open(third)) }},

		{"missing", SilentLoss, func(d draft) { d.lacks() }},
		{"in a gap", kept, func(d draft) { d.lacks(third) }},
		{"in an open-ended gap", kept, func(d draft) { d.lacks(numbers("f", 2, 0)) }},
		{"in a gap of whole feeds", kept, func(d draft) { d.lacks(wholeFeeds) }},
		{"in a gap of anyone's", kept, func(d draft) { d.lacks(Yield{Gap: &Gap{}}) }},
		{"a gap of earlier numbers", SilentLoss, func(d draft) { d.lacks(numbers("f", 1, 2)) }},
		{"a gap of later numbers", SilentLoss, func(d draft) { d.lacks(numbers("f", 4, 0)) }},
		{"a gap of another feed", SilentLoss, func(d draft) { d.lacks(numbers("g", 3, 3)) }},
		{"a gap of another publisher", SilentLoss, func(d draft) { d.lacks(times("other", 115, 125)) }},
		{"a gap of earlier times", SilentLoss, func(d draft) { d.lacks(times("pub", 0, 119)) }},
		{"a gap of later times", SilentLoss, func(d draft) { d.lacks(times("pub", 121, 200)) }},
		{"a gap before it was published", SilentLoss, func(d draft) {
			d.first.Yields = []Yield{{At: at(20), Gap: &Gap{}}}
			d.lacks()
		}},
		{"expired in silence", SilentLoss, func(d draft) { d.brief().lacks() }},
		{"never accepted", kept, func(d draft) { d.third.Accepted = false; d.lacks() }},
		{"its publisher was revoked", kept, func(d draft) { d.Revoked["pub"] = at(115); d.lacks() }},
		{"before a new subscription", kept, func(d draft) { anew(d, time.Time{}); d.yields() }},
		{"within Since", SilentLoss, func(d draft) { anew(d, at(115)); d.gets() }},
		{"within All", SilentLoss, func(d draft) { d.sub.Sessions, d.sub.All = []*Session{d.last}, true; d.lacks() }},
		{"expired before All", kept, func(d draft) {
			d.sub.Sessions, d.sub.All, d.Retain["t"] = []*Session{d.last}, true, time.Minute
			d.gets()
		}},

		{"nobody may know of it", kept, func(d draft) { d.unrecorded().lacks() }},
		{"a later event shows its feed", SilentLoss, func(d draft) { d.unrecorded().gets(e0, e2) }},
		{"a relay knows of it", SilentLoss, func(d draft) { d.unrecorded().stored().outage("sub", 499, 501).lacks() }},
		{"its publisher is back", SilentLoss, func(d draft) { d.unrecorded().back(900).lacks() }},
		{"its publisher has forgotten it", kept, func(d draft) { d.third.Forgotten = at(200); d.unrecorded().back(900).lacks() }},
		{"its head was lost", kept, func(d draft) { d.HeadLosses = []time.Time{at(200)}; d.lacks() }},
		{"heads were lost before", SilentLoss, func(d draft) { d.HeadLosses = []time.Time{at(20)}; d.lacks() }},
		{"its head was lost, and no relay could be asked", SilentLoss, func(d draft) {
			d.HeadLosses, d.HasRelay = []time.Time{at(200)}, false
			d.lacks()
		}},

		{"stored, but given up", GivenUp, func(d draft) { d.stored().lacks(third) }},
		{"given up while the relay was away", GivenUp, func(d draft) { d.stored().outage(Relay, 300, 523).lacks(third) }},
		{"given up with its feed", GivenUp, func(d draft) { d.stored().lacks(wholeFeeds) }},
		{"given up although it came", GivenUp, func(d draft) { d.stored().gets(e0, e1, e2, third) }},
		{"given up while its publisher was away", GivenUp, func(d draft) { d.flushed().lacks(third) }},
		{"given up once expired", kept, func(d draft) { d.stored().brief().lacks(third) }},
		{"given up once forgotten", kept, func(d draft) { d.flushed().third.Forgotten = at(200); d.lacks(third) }},
		{"given up once its publisher was revoked", kept, func(d draft) { d.flushed().Revoked["pub"] = at(200); d.lacks(third) }},
		{"ordered, with the relay there", GivenUp, func(d draft) { d.ordered().stored().lacks(third) }},
		{"ordered, with the relay away", kept, func(d draft) { d.ordered().stored().outage(Relay, 300, 523).lacks(third) }},
		{"ordered, and cut off", kept, func(d draft) { d.ordered().stored().outage("sub", 502, 600).lacks(third) }},
		{"ordered, and stored only after the gap", kept, func(d draft) {
			d.ordered().stored().first.Yields = []Yield{{At: at(40), Gap: numbers("f", 3, 0).Gap}}
		}},
		{"ordered, with the publisher there", GivenUp, func(d draft) { d.ordered().flushed().back(300).lacks(third) }},
		{"ordered, with the publisher away", kept, func(d draft) { d.ordered().flushed().back(900).lacks(third) }},

		{"open, although a relay has it", Unfilled, func(d draft) { d.stored().lacks(open(third)) }},
		{"open, although the publisher is back", Unfilled, func(d draft) { d.flushed().back(900).lacks(open(wholeFeeds)) }},
		{"open while the publisher is away", kept, func(d draft) { d.flushed().lacks(open(third)) }},
		{"open, and on no disk", kept, func(d draft) { d.back(900).lacks(open(third)) }},
		{"open until it expired", kept, func(d draft) { d.stored().brief().lacks(open(third)) }},

		{"given up with its master key", kept, func(d draft) { d.stored().keyLost(115, 200).lacks(third) }},
		{"open, and its master key is lost", kept, func(d draft) { d.stored().keyLost(115, 200).lacks(open(third)) }},
		{"unlisted, since its master key is lost", kept, func(d draft) {
			d.stored().keyLost(115, 200).lacks(Yield{Gap: &Gap{Publisher: "pub", Feed: "f", First: 3, Unlisted: true}})
		}},
		{"lost in silence with its master key", SilentLoss, func(d draft) { d.stored().keyLost(115, 200).outage("sub", 499, 501).lacks() }},
		{"given up, but from before the lost key", GivenUp, func(d draft) { d.stored().keyLost(125, 200).lacks(third) }},
		{"given up, but from after the lost key", GivenUp, func(d draft) { d.stored().keyLost(10, 50).lacks(third) }},
		{"given up, and its publisher still had the lost key", kept, func(d draft) {
			d.stored().keyLost(10, 50).outage("pub", 40, 130).lacks(third)
		}},
		{"given up before its key was lost", GivenUp, func(d draft) { d.stored().keyLost(115, 600).lacks(third) }},

		{"caught up before a stored event", Hasty, func(d draft) { d.stored().yields(e0, e1, caughtUp, e2) }},
		{"caught up before one on record", Hasty, func(d draft) { d.flushed().yields(e0, e1, caughtUp, e2) }},
		{"caught up before one that nobody knew of", kept, func(d draft) { d.flushed().unrecorded().yields(e0, e1, caughtUp, e2) }},
		{"caught up twice", Miscounted, func(d draft) { d.gets(e0, e1, e2, caughtUp) }},
		{"never caught up", Miscounted, func(d draft) { d.yields(e0, e1, e2) }},
		{"caught up without a past", Miscounted, func(d draft) { d.first.Yields = []Yield{caughtUp} }},

		{"a subscription fails", Broken, func(d draft) { d.first.Err = errors.New("no") }},
		{"it fails on a full disk", kept, func(d draft) { d.outage("sub", 45, 60).first.Err = errors.New("no") }},
		{"it is never ready again", Broken, func(d draft) { d.last.Ready = time.Time{}; d.yields() }},
	})
}

func judgeAll(t *testing.T, cases []madeUp) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			d := newDraft(t)
			c.change(d)
			v := Judge(d.History)
			other := slices.ContainsFunc(v.Findings, func(f Finding) bool { return f.Breach != c.want })
			if other || c.want != kept && !v.Has(c.want) {
				t.Errorf("found %q, want %q", v.Findings, c.want)
			}
		})
	}
}
