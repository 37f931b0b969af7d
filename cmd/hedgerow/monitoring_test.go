//go:build unix

package main

import (
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// asPrometheus gets a path with the token in a folder's metrics.token.
func (s sandbox) asPrometheus(dir, path string) *http.Response {
	s.t.Helper()
	client, err := api.Connect(s.t.Context(), filepath.Join(s.dir, dir))
	if err != nil {
		s.t.Fatal(err)
	}
	client.Token = s.metricsToken(dir)
	response, err := client.Do(s.t.Context(), http.MethodGet, path, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { response.Body.Close() })
	return response
}

func (s sandbox) metricsToken(dir string) string {
	s.t.Helper()
	token, err := os.ReadFile(filepath.Join(s.dir, dir, "metrics.token"))
	if err != nil {
		s.t.Fatal(err)
	}
	return strings.TrimSpace(string(token))
}

// scrape returns each series, by its name and the values of its labels.
func (s sandbox) scrape(dir string) map[string]float64 {
	s.t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(s.asPrometheus(dir, "/metrics").Body) //nolint:bodyclose // Cleanup does.
	if err != nil {
		s.t.Fatal(err)
	}
	series := map[string]float64{}
	for name, family := range families {
		for _, m := range family.GetMetric() {
			key := strings.TrimPrefix(name, "hedgerow_")
			for _, label := range m.GetLabel() {
				key += " " + label.GetValue()
			}
			series[key] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return series
}

func TestMetricsMove(t *testing.T) {
	s := newNetwork(t)
	alice, sensor := s.member("alice", "--subscribe", "quakes"), s.member("sensor", "--publish", "quakes")
	node := alice("node").says("ready: ")
	before, token := s.scrape("alice"), s.metricsToken("alice")
	sub := alice("sub", "quakes", "mag >= 4.2 and mag < 4.5", "--durable", "d").says("ready: ")
	sensor("sub", "quakes").exits(exitDenied)
	sensor("pub", "quakes").send(`{"mag":1}` + "\n" + `{"mag":4.1}` + "\n" + `{"mag":4.3}` + "\n")
	sub.prints("4.3")

	const some = -1
	expect := func(dir string, want map[string]float64) map[string]float64 {
		t.Helper()
		got := s.scrape(dir)
		for key, value := range want {
			if found, ok := got[key]; !ok || found != value && (value != some || found <= 0) {
				t.Errorf("%s has %s = %v (present: %v), want %v", dir, key, found, ok, value)
			}
		}
		return got
	}
	moved := map[string]float64{
		"seats quakes": 1, "root_seats quakes": 1, "tree_depth quakes": 1, "subscriptions quakes": 1, "open_feeds quakes": some,
		"events_received_total quakes": 2, "events_opened_total quakes": 2, "events_filtered_out_total quakes": 1, "events_delivered_total quakes": 1,
		"link_received_events_total quakes": some, "link_received_bytes_total": some, "locks_opened_total": some, "tag_pairings_total": some,
	}
	for key := range moved {
		if value, ok := before[key]; !ok || value != 0 {
			t.Errorf("before any event, %s = %v (present: %v)", key, value, ok)
		}
	}
	// The pipe's reader has not come back for more, so the event is not yet acknowledged.
	maps.Copy(moved, map[string]float64{
		"durable_behind_seconds d quakes": some, "durable_retain_seconds d quakes": 7 * 24 * 3600, "durable_unacknowledged d quakes": 1,
		"durable_in_use d quakes": 1, "durable_dead_letters d quakes": 0,
	})
	all := expect("alice", moved)
	if left := time.Until(time.Unix(int64(all["keys_expiry_timestamp_seconds"]), 0)); left < 0 || left > 2*time.Hour {
		t.Errorf("the keys last for %s", left)
	}
	expect("sensor", map[string]float64{
		"events_published_total quakes": 3, "link_sent_events_total quakes": some, "link_sent_bytes_total": some,
		"locks_made_total": some, "fed_roots quakes": 1, "log_limit_bytes": 1 << 30, "healthy": 1, "drops_total forged": 0, "go_goroutines": some,
	})
	maps.Copy(all, expect("ks", map[string]float64{
		"members": 2, "key_requests_total reader ok": some, "key_requests_total reader denied": 1, "key_request_seconds writer": some,
		"drops_total not_permitted": 1, "directory_roots": 1,
	}))

	manual, err := os.ReadFile("../../docs/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}
	for key := range all {
		if name := strings.Fields(key)[0]; !strings.HasPrefix(name, "go_") && !strings.HasPrefix(name, "process_") && !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("docs/monitoring.md lacks %s", name)
		}
	}

	// Counters outlast the subscription, and the token the process.
	sub.signal(syscall.SIGTERM).exits(exitDone)
	s.repeats(`"subscriptions": []`, "status", "--dir", "alice", "--json")
	expect("alice", map[string]float64{"subscriptions quakes": 0, "events_delivered_total quakes": 1})
	if status := s.asPrometheus("alice", "/v1/subscribe/quakes").StatusCode; status != http.StatusUnauthorized { //nolint:bodyclose // Cleanup does.
		t.Errorf("the metrics token subscribed, with status %d", status)
	}
	node.signal(syscall.SIGTERM).exits(exitDone)
	alice("node").says("ready: ")
	if s.metricsToken("alice") != token {
		t.Error("a restart changed the metrics token")
	}
}

func TestLogs(t *testing.T) {
	s := newNetwork(t)
	alice, sensor := s.member("alice", "--subscribe", "quakes"), s.member("sensor", "--publish", "quakes")
	node := alice("node").says("ready: ")
	sub := alice("sub", "quakes").says("ready: ")
	pub := sensor("pub", "quakes", "-m", `{"mag":5}`).exits(exitDone)
	for _, p := range []*process{pub, sub.prints("mag").signal(syscall.SIGTERM).exits(exitDone), node.signal(syscall.SIGTERM).exits(exitDone), s.server.signal(syscall.SIGTERM).exits(exitDone)} {
		// A slow machine may have to say what it waits for.
		if !regexp.MustCompile(`^((ready: |waiting for |published ).*\n)*$`).MatchString(p.stderr.String()) {
			p.fail("was not quiet")
		}
	}

	bob := s.member("bob", "--subscribe", "quakes")
	quiet := s.member("carol", "--subscribe", "quakes")("node", "--log-level", "warn")
	line, _, _ := strings.Cut(bob("node", "--log-format", "json").says("refused").stderr.String(), "\n")
	var record struct{ Level, Msg string }
	if err := json.Unmarshal([]byte(line), &record); err != nil || record.Level != "INFO" || !strings.HasPrefix(record.Msg, "waiting for the key server") {
		t.Errorf("the log has %q: %v", line, err)
	}
	quiet.signal(syscall.SIGTERM).exits(exitDone)
	if quiet.stderr.String() != "" {
		quiet.fail("logged below its level")
	}
	bob("node", "--log-level", "loud").exits(exitUsage).says("debug, info, warn, error")
}

func TestStatusPutsTroubleFirstAndDetailBehindAFlag(t *testing.T) {
	status := report.Status{
		Role: "node", Name: "alice", Peer: "12D3Koo", Addrs: []string{"/ip4/10.0.0.1/tcp/1/p2p/12D3Koo"}, KeysUntil: time.Now().Add(time.Hour),
		Seats: slices.Repeat([]report.SeatStatus{{Type: "quakes", Credential: "mag 4 to 5", Ready: true, Parent: "hub\x1b", Received: 2}}, 100),
		Drops: map[string]uint64{"stray": 3},
	}
	show := func(verbose bool) string {
		var out strings.Builder
		if err := writeStatus(&out, status, "", verbose); err != nil {
			t.Fatal(err)
		}
		return out.String()
	}
	brief, long := show(false), show(true)
	if !regexp.MustCompile(`(?s)^node alice: ok\n.*\nquakes +100 +0 +200 +0 +hub\\x1b\n$`).MatchString(brief) || strings.Count(brief, "\n") > 10 {
		t.Errorf("a healthy node shows\n%s", brief)
	}
	for _, detail := range []string{"12D3Koo", "mag 4 to 5", "stray"} {
		if strings.Contains(brief, detail) || !strings.Contains(long, detail) {
			t.Errorf("%s is not just in the verbose status", detail)
		}
	}
	status.KeysUntil, status.Waiting, status.Seats[0].Ready = time.Now().Add(-time.Hour), []string{"the key server"}, false
	want := `^node alice: needs attention\n  ! its keys ran out .*\n    .*they are renewed .*\n  ! waiting for the key server\n.*doctor.*\n  ! no path .* 1 of its 100 seats\n`
	if got := show(false); !regexp.MustCompile(want).MatchString(got) {
		t.Errorf("a node in trouble shows\n%s", got)
	}
}
