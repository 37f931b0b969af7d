package main

import (
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

func TestStatusWarnsOfLagWellBeforeEventsAreLost(t *testing.T) {
	const hour, week = 3600, 7 * 24 * 3600
	for want, d := range map[string]report.DurableStatus{
		"": {BehindSeconds: 30 * hour, Waiting: api.WaitingForAck},
		"durable d is 4d0h behind, and events are kept for 7d0h; have it catch up within 3d0h": {BehindSeconds: 96 * hour},
		"durable d is 7d0h behind, and may be losing events":                                   {BehindSeconds: week},
		"durable d takes no events while it is waiting for dead letters":                       {Waiting: "dead letters"},
	} {
		d.Name, d.RetainSeconds = "d", week
		got := strings.Join(troublesOf(report.Status{Durable: []report.DurableStatus{d}}, time.Now()), "\n")
		if !strings.HasPrefix(got, want) || want == "" && got != "" {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
