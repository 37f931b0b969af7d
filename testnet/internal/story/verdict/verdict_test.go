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

// A draft is a made-up history. As it comes, pub has published events 0 to 2 in feed f, at 100,
// 110 and 120 seconds. A durable subscriber was ready before that, was away, and then got them.
type draft struct {
	*History
	sub         *Subscriber
	first, last *Session
}

func newDraft(t *testing.T) draft {
	d := draft{first: &Session{Ready: at(1), Ended: at(50)}, last: &Session{Ready: at(500)}}
	d.sub = &Subscriber{Name: "sub", Type: "t", Durable: true, InOrder: true, Sessions: []*Session{d.first, d.last}}
	d.History = &History{
		End: at(1000), Retain: map[string]time.Duration{"t": time.Hour}, FeedsPerMember: 2,
		Subscribers: []*Subscriber{d.sub}, Feeds: map[string][]time.Time{"pub": {at(100)}}, Revoked: map[string]time.Time{},
	}
	for id := range 3 {
		content, err := judge.ParseEvent(fmt.Appendf(nil, `{"v": %d}`, id))
		if err != nil {
			t.Fatal(err)
		}
		d.Events = append(d.Events, &Event{
			ID: id, Publisher: "pub", Type: "t", Content: content, Granted: true,
			Opened: at(0), At: at(100 + 10*id), Accepted: true, Feed: "f", Seq: uint64(id + 1),
		})
	}
	d.gets(0, 1, 2)
	return d
}

// gets replaces what the last session received.
func (d draft) gets(ids ...int) {
	d.last.Receipts = nil
	for _, id := range ids {
		d.last.Receipts = append(d.last.Receipts, Receipt{At: at(501), ID: id})
	}
}

// lacksLast has event 2 go missing, and these gaps be told.
func (d draft) lacksLast(stored bool, gaps ...Gap) {
	d.gets(0, 1)
	d.Events[2].Stored, d.last.Gaps = stored, gaps
}

func (d draft) outage(of string, from, until int) {
	d.Outages = append(d.Outages, &Outage{Of: of, From: at(from), Until: at(until)})
}

func (d draft) crowd() { d.Feeds["pub"] = append(d.Feeds["pub"], at(200), at(300)) }

func numbers(feed string, first, last uint64) Gap {
	return Gap{At: at(520), Publisher: "pub", Feed: feed, First: first, Last: last}
}

func kind(breach Breach, causes ...Cause) string {
	return Finding{Breach: breach, Causes: causes}.Kind()
}

func TestTheJudgeOnMadeUpHistories(t *testing.T) {
	const kept = ""
	below2 := judge.Compare(judge.Attribute{Name: "v", Field: "v"}, judge.Less, "2")
	third, wholeFeeds := numbers("f", 3, 3), Gap{At: at(520), Publisher: "pub"}
	early := []Receipt{{At: at(40), ID: 0}}

	for _, c := range []struct {
		name, want string
		change     func(d draft)
	}{
		{"all came", kept, func(draft) {}},

		{"an invented event", kind(Unwanted), func(d draft) { d.gets(0, 1, 2, -1) }},
		{"outside the filter", kind(Unwanted), func(d draft) { d.sub.Wants = below2 }},
		{"of another type", kind(Unwanted), func(d draft) { d.Events[2].Type = "u" }},
		{"outside the publisher's grant", kind(Unwanted), func(d draft) { d.Events[2].Granted = false }},
		{"filtered out", kept, func(d draft) { d.sub.Wants = below2; d.gets(0, 1) }},

		{"read long after a revocation", kind(Leak), func(d draft) { d.Revoked["sub"] = at(55) }},
		{"read just after a revocation", kept, func(d draft) { d.Revoked["sub"] = at(90) }},
		{"read from a publisher that started later", kind(Leak), func(d draft) {
			d.Revoked["sub"], d.Events[2].Opened = at(90), at(115)
		}},
		{"read from a publisher that could not know", kept, func(d draft) {
			d.Revoked["sub"] = at(55)
			d.outage("pub", 50, 130)
		}},
		{"the revoked are owed nothing", kept, func(d draft) { d.Revoked["sub"] = at(400); d.gets() }},

		{"twice in a session", kind(Repeat), func(d draft) { d.first.Crashed = true; d.gets(0, 1, 2, 2) }},
		{"again after a stop", kind(Repeat), func(d draft) { d.first.Receipts = early }},
		{"again after a crash", kept, func(d draft) { d.first.Receipts, d.first.Crashed = early, true }},
		{"again after it was cut short", kept, func(d draft) { d.first.Receipts, d.first.Ended = early, at(40) }},
		{"again in a new subscription", kept, func(d draft) { d.first.Receipts, d.sub.Durable = early, false }},

		{"swapped", kind(Disorder), func(d draft) { d.gets(0, 2, 1) }},
		{"swapped between seats", kept, func(d draft) { d.sub.InOrder = false; d.gets(0, 2, 1) }},
		{"swapped between publishers", kept, func(d draft) { d.Events[2].Publisher = "other"; d.gets(0, 2, 1) }},

		{"missing", kind(SilentLoss), func(d draft) { d.lacksLast(false) }},
		{"in a gap", kept, func(d draft) { d.lacksLast(false, third) }},
		{"in an open-ended gap", kept, func(d draft) { d.lacksLast(false, numbers("f", 2, 0)) }},
		{"in a gap of whole feeds", kept, func(d draft) { d.lacksLast(false, wholeFeeds) }},
		{"a gap of earlier numbers", kind(SilentLoss), func(d draft) { d.lacksLast(false, numbers("f", 1, 2)) }},
		{"a gap of later numbers", kind(SilentLoss), func(d draft) { d.lacksLast(false, numbers("f", 4, 0)) }},
		{"a gap of another feed", kind(SilentLoss), func(d draft) { d.lacksLast(false, numbers("g", 3, 3)) }},
		{"a gap of another publisher", kind(SilentLoss), func(d draft) {
			d.lacksLast(false, Gap{At: at(520), Publisher: "other"})
		}},
		{"a gap before it was published", kind(SilentLoss), func(d draft) { d.lacksLast(false, Gap{At: at(20)}) }},
		{"never accepted", kept, func(d draft) { d.lacksLast(false); d.Events[2].Accepted = false }},
		{"its publisher was revoked", kept, func(d draft) { d.lacksLast(false); d.Revoked["pub"] = at(115) }},
		{"before a new subscription", kept, func(d draft) { d.sub.Durable = false; d.gets() }},
		{"within Since", kind(SilentLoss), func(d draft) { d.sub.Durable, d.last.Since = false, at(115); d.gets() }},
		{"its record may not have arrived", kept, func(d draft) { d.lacksLast(false); d.outage(KeyServer, 90, 130) }},
		{"a later event shows that it has", kind(SilentLoss), func(d draft) { d.gets(0, 2); d.outage("pub", 90, 130) }},

		{"stored, but a gap", kind(StoredLoss), func(d draft) { d.lacksLast(true, third) }},
		{"stored, but expired", kept, func(d draft) { d.lacksLast(true, third); d.Retain["t"] = time.Minute }},
		{"expired in silence", kind(SilentLoss), func(d draft) { d.lacksLast(true); d.Retain["t"] = time.Minute }},

		{"crowded out in silence", kind(SilentLoss, CrowdedOut), func(d draft) { d.lacksLast(true); d.crowd() }},
		{"crowded out", kind(StoredLoss, CrowdedOut), func(d draft) { d.lacksLast(true, wholeFeeds); d.crowd() }},
		{"a named feed was not crowded out", kind(StoredLoss), func(d draft) { d.lacksLast(true, third); d.crowd() }},
		{"the gap that names the feed counts", kind(StoredLoss), func(d draft) {
			d.lacksLast(true, wholeFeeds, third, wholeFeeds)
			d.crowd()
		}},
		{"or else the last", kind(StoredLoss, CrowdedOut), func(d draft) {
			d.lacksLast(true, Gap{At: at(150)}, wholeFeeds)
			d.crowd()
		}},
		{"stored without a key server", kind(SilentLoss, Unrecorded), func(d draft) {
			d.lacksLast(true)
			d.outage(KeyServer, 90, 130)
		}},
		{"rebuilt afterwards", kind(SilentLoss, Rebuilt), func(d draft) {
			d.lacksLast(true)
			d.Rebuilds = []time.Time{at(200)}
		}},
		{"rebuilt before", kind(SilentLoss), func(d draft) { d.lacksLast(true); d.Rebuilds = []time.Time{at(20)} }},
		{"two causes", kind(SilentLoss, Promoted, CrowdedOut), func(d draft) {
			d.lacksLast(true)
			d.crowd()
			d.Promotions = []time.Time{at(200)}
		}},
		{"a late relay", kind(StoredLoss, RelayAway), func(d draft) {
			d.lacksLast(true, third)
			d.outage(Relay, 300, 523)
		}},
		{"a relay that was back in time", kind(StoredLoss), func(d draft) {
			d.lacksLast(true, third)
			d.outage(Relay, 300, 400)
		}},
		{"a subscriber cut off", kind(StoredLoss, SubscriberAway), func(d draft) {
			d.lacksLast(true, third)
			d.outage("sub", 502, 600)
		}},

		{"a subscription fails", kind(Broken), func(d draft) { d.first.Err = errors.New("no") }},
		{"it fails on a full disk", kept, func(d draft) { d.first.Err = errors.New("no"); d.outage("sub", 45, 60) }},
		{"it is never ready again", kind(Broken), func(d draft) { d.last.Ready = time.Time{}; d.gets() }},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := newDraft(t)
			c.change(d)
			var got []string
			for _, f := range Judge(d.History).Findings {
				got = append(got, f.Kind())
			}
			if want := slices.DeleteFunc([]string{c.want}, func(k string) bool { return k == kept }); !slices.Equal(got, want) {
				t.Errorf("found %q, want %q", got, want)
			}
		})
	}
}
