package runner

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/workload"
)

func TestWhatFailsACheck(t *testing.T) {
	for _, test := range []struct {
		report  checkReport
		routing node.Routing
		want    string
	}{
		{checkReport{}, node.Multicredential, ""},
		{checkReport{Verdict: judge.Verdict{Missing: 3}, Silent: 1}, node.Flood, "3 missing (2 covered by a gap, 1 lost in silence)"},
		{checkReport{Verdict: judge.Verdict{Duplicates: 1}}, node.Flood, "1 duplicates"},
		{checkReport{Verdict: judge.Verdict{Unexpected: 1}}, node.Flood, "1 unexpected"},
		{checkReport{Gaps: 2}, node.Flood, "2 gaps"},
		{checkReport{outside: 3}, node.Multicredential, "3 events outside"},
		{checkReport{outside: 3}, node.Aggregate, "3 events outside"},
		{checkReport{outside: 3}, node.Flood, ""},
	} {
		err := test.report.failure(test.routing)
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v with %s routing: got %v, want %q", test.report, test.routing, err, test.want)
		}
	}
}

func TestOnlyAGapOverItsNumberCoversAMissingEvent(t *testing.T) {
	r := &run{inputs: inputs{workload: &workload.Workload{Members: []workload.Member{{Name: "ann"}, {Name: "bob"}}}}}
	for n := range 6 {
		event, err := judge.ParseEvent(fmt.Appendf(nil, `{"n": %d}`, n))
		if err != nil {
			t.Fatal(err)
		}
		r.workload.Events = append(r.workload.Events, workload.Event{Parsed: event, Publisher: n / 5})
	}
	// Two of ann's five events went out before her epoch ended. Only her last arrives.
	feeds := map[string]report.FeedStatus{"ann": {Feed: "new", Published: 3}, "bob": {Feed: "his", Published: 1}}
	for _, test := range []struct {
		gap  api.Envelope
		want int
	}{
		{api.Envelope{Publisher: "ann", Feed: "new", First: 1, Last: 1}, 1},
		{api.Envelope{Publisher: "ann", Feed: "new", First: 3, Last: 3}, 0},
		{api.Envelope{Publisher: "ann", Feed: "new", First: 2}, 1},
		{api.Envelope{Publisher: "ann", Feed: "old", First: 1, Last: 2}, 2},
		{api.Envelope{Publisher: "bob", Feed: "his", First: 1, Last: 9}, 1},
		{api.Envelope{}, 5},
	} {
		m := &member{ledger: judge.NewLedger(judge.Condition{}), gaps: []api.Envelope{test.gap}}
		for _, event := range r.workload.Events {
			m.ledger.Published(r.workload.Members[event.Publisher].Name, event.Parsed)
		}
		m.ledger.Delivered("ann", r.workload.Events[4].Parsed)
		if got := r.covered(m, feeds); got != test.want {
			t.Errorf("%+v covers %d, want %d", test.gap, got, test.want)
		}
	}
}

func TestSettle(t *testing.T) {
	var (
		short    = reading{verdict: judge.Verdict{Expected: 1, Missing: 1}}
		exact    = reading{verdict: judge.Verdict{Expected: 1, Delivered: 1}, emitted: 1}
		unread   = reading{verdict: exact.verdict, emitted: 2}
		inFlight = reading{verdict: exact.verdict, emitted: 1, forwarded: 1}
		repeated = reading{verdict: judge.Verdict{Expected: 1, Delivered: 2, Duplicates: 1}, emitted: 2}
	)
	for _, test := range []struct {
		name string
		// The last reading repeats for ever, and is the one to be returned.
		readings           []reading
		stuck, waits, fail bool
	}{
		{name: "sound", readings: []reading{short, short, short, exact}},
		{name: "a repeat follows the last event", readings: []reading{short, exact, repeated}},
		{name: "a repeat is yet to be read", readings: []reading{unread, unread, unread, repeated}},
		{name: "a repeat is on a link", readings: []reading{inFlight, inFlight, inFlight, repeated}},
		{name: "a seat has moved", readings: []reading{inFlight}, waits: true},
		{name: "an event is lost", readings: []reading{short}, waits: true},
		{name: "a flush never returns", readings: []reading{exact}, stuck: true, waits: true, fail: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			flushed := make(chan struct{})
			if !test.stuck {
				close(flushed)
			}
			start, next, final := time.Now(), -1, len(test.readings)-1
			got, err := settle(t.Context(), flushed, func(context.Context) (reading, error) {
				next++
				return test.readings[min(next, final)], nil
			})
			if got != test.readings[final] || (err != nil) != test.fail || (time.Since(start) > lull) != test.waits {
				t.Errorf("%s: got %+v and error %v after %v", test.name, got, err, time.Since(start))
			}
		})
	}
}
