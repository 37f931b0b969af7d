//go:build linux

package main

import (
	"fmt"
	"maps"
	"net/url"
	"strings"
	"testing"
)

// queryOnce prints the first column of a query's rows, as soon as a condition holds in the sink's database.
const queryOnce = `
import sqlite3, sys, time
db = sqlite3.connect("quakes.db")
while not db.execute("SELECT " + sys.argv[1]).fetchone()[0]:
    time.sleep(0.02)
for row in db.execute(sys.argv[2]):
    sys.stdout.buffer.write(row[0].encode() + b"\n")
`

func TestSlowTheExampleSinkStoresEachEventOnceThroughKills(t *testing.T) {
	python := needForExample(t, "python3")
	s := newNetwork(t)
	n := newAppNode(s, "127.0.0.78")
	token := n.addReader("quakes")
	s.member("bob", "--publish", "quakes")("node").says("ready: ")
	startSink := func(url string) *process {
		return s.startProgram(python, n.variables(url), examplePath("sink.py"), "quakes", "archive", "quakes.db", "mag >= 2")
	}
	var want []string
	publish := func() {
		var body strings.Builder
		for range 300 {
			// Neighbours are equal, so only their feed and number tell them apart. No float has these digits.
			event := fmt.Sprintf(`{"mag":2.50,"id":9007199254740993%04d,"place":"Ōtaki`+"\u2028"+`'\n"}`, len(want)/2)
			want = append(want, event)
			body.WriteString(event + "\n" + `{"mag":1}` + "\n")
		}
		s.publishAt("bob", nil, body.String())
	}

	// If the node never hears the acknowledgement, it sends again what the sink has. If it does, those events
	// never come again, so the sink must have committed them by then. The sink dies while it waits for the answer.
	for _, nodeHears := range []bool{true, false} {
		publish()
		victim := make(chan *process, 1)
		sink := startSink(n.intercept(func(forward func()) {
			if nodeHears {
				forward()
			}
			sink := <-victim
			_ = sink.cmd.Process.Kill()
			<-sink.exited
		}))
		victim <- sink
		sink.exits(-1).says("connected: ")
	}

	sink := startSink(n.url).says("connected: ")
	publish()
	n.kill()
	publish()
	sink.says("disconnected")
	n.restart()
	huge := `{"mag":2.5,"n":` + strings.Repeat("7", 5000) + `,"far":1e999}`
	s.publishAt("bob", nil, huge)
	s.publishAt("bob", url.Values{"attrs": {`{"mag":2.5}`}}, "\x89PNG\x00\r\n")
	want = append(want, huge, `{"mag":2.5} 89504E47000D0A`)

	// Events with one publisher and the same attributes come in order, so the picture is the last.
	rows := s.startProgram(python, nil, "-c", queryOnce, "count(bytes) FROM events",
		"SELECT coalesce(data, attrs || ' ' || hex(bytes)) FROM events UNION ALL SELECT envelope FROM gaps").exits(0)
	surplus := map[string]int{}
	for row := range strings.Lines(rows.stdout.String()) {
		surplus[strings.TrimSuffix(row, "\n")]++
	}
	for _, row := range want {
		surplus[row]--
	}
	if maps.DeleteFunc(surplus, func(_ string, count int) bool { return count == 0 }); len(surplus) > 0 {
		t.Fatalf("%d rows were stored more often or less often than they were published, by:\n%.1000s", len(surplus), fmt.Sprint(surplus))
	}

	s.start("token", "rm", "app", "--dir", "alice").exits(exitDone)
	sink.exits(1).says("refused: ").says("withdrawn")
	if strings.Contains(sink.stderr.String(), token) {
		sink.fail("logged its token")
	}
}

func TestSlowTheExampleSinkRecordsAGapOnce(t *testing.T) {
	python := needForExample(t, "python3")
	s := newSandbox(t)
	s.write("app.token", "any")
	const gap = `{"kind":"gap","feed":"f","first":3,"last":9`
	url, posts := standIn(t, `{"kind":"ready"}`, gap+`,"ack":41}`, `{"kind":"of a later release"}`, gap+`,"ack":42}`)
	sink := s.startProgram(python, []string{"HEDGEROW_URL=" + url, "HEDGEROW_TOKEN_FILE=app.token"},
		examplePath("sink.py"), "quakes", "archive", "quakes.db")
	sink.says("events may be missing").await(posts, "/v1/durable/archive/ack/42\n")
	s.startProgram(python, nil, "-c", queryOnce, "1", "SELECT envelope FROM gaps").exits(0).printed(gap + "}")
}
