package testnet

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

func TestWhatFailsACheck(t *testing.T) {
	for _, test := range []struct {
		report  report
		routing node.Routing
		want    string
	}{
		{report{}, node.Multicredential, ""},
		{report{Verdict: judge.Verdict{Missing: 1}}, node.Flood, "1 missing"},
		{report{Verdict: judge.Verdict{Duplicates: 1}}, node.Flood, "1 duplicates"},
		{report{Verdict: judge.Verdict{Unexpected: 1}}, node.Flood, "1 unexpected"},
		{report{gaps: 2}, node.Flood, "2 gaps"},
		{report{outside: 3}, node.Multicredential, "3 events outside"},
		{report{outside: 3}, node.Aggregate, "3 events outside"},
		{report{outside: 3}, node.Flood, ""},
	} {
		err := test.report.failure(test.routing)
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v with %s routing: got %v, want %q", test.report, test.routing, err, test.want)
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
