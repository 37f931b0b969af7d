//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

func TestSlowExampleWorkersDoEachEventAndGiveUpOnABadOne(t *testing.T) {
	nodeJS := needForExample(t, "node")
	s := newNetwork(t)
	n := newAppNode(s, "127.0.0.79")
	n.addReader("quakes")
	start := func() *process {
		return s.startProgram(nodeJS, n.variables(n.url), examplePath("worker.mjs"), "quakes", "alerts").says("connected: ")
	}
	workers := []*process{start(), start()}
	n.kill()
	n.restart()
	for _, w := range workers {
		w.runsUntil("it had reconnected", func() bool { return strings.Count(w.stderr.String(), `"kind":"ready"`) == 2 })
	}

	const bad = `{"mag":9}`
	body, want := bad+"\n", []string{}
	for i := range 40 {
		place := fmt.Sprintf("Ōtaki\u2028%d", i)
		body += `{"mag":5,"place":"` + place + `"}` + "\n"
		want = append(want, "magnitude 5 at "+place)
	}
	s.publishAt("alice", nil, body)
	both := func(of func(*process) *output) string { return of(workers[0]).String() + of(workers[1]).String() }
	done := func() string { return both(func(w *process) *output { return &w.stdout }) }
	failures := func() string { return both(func(w *process) *output { return &w.stderr }) }
	workers[0].runsUntil("all was done", func() bool {
		return strings.Count(done(), "\n") >= len(want) && strings.Contains(failures(), "try 5 of ")
	})
	for _, w := range workers {
		w.signal(syscall.SIGTERM).exits(0).prints("magnitude")
	}
	for _, line := range want {
		if count := strings.Count(done(), line+"\n"); count != 1 {
			t.Errorf("%q was done %d times", line, count)
		}
	}

	dead := s.start("durable", "dead", "alerts", "--url", n.url, "--token-file", "app.token", "--ca", n.pair.Cert).exits(exitDone)
	var letter api.Envelope
	if err := json.Unmarshal([]byte(dead.stdout.String()), &letter); err != nil || string(letter.Data) != bad || letter.Reason != "nak" {
		dead.fail("did not list just the bad event, as one that was handed back")
	}
}

func TestSlowTheExampleWorkerLeavesWithoutCostingAnEventATry(t *testing.T) {
	nodeJS := needForExample(t, "node")
	s := newNetwork(t)
	n := newAppNode(s, "127.0.0.1")
	n.addReader("quakes")
	start := func(url string) *process {
		return s.startProgram(nodeJS, n.variables(url), examplePath("worker.mjs"), "quakes", "alerts").says("connected: ")
	}
	// The node sends the second event once it has the first one's acknowledgement. The worker is told to stop just then.
	acknowledged, signalled := new(output), make(chan struct{})
	first := start(n.intercept(func(forward func()) {
		forward()
		fmt.Fprintln(acknowledged, "yes")
		select {
		case <-signalled:
		case <-t.Context().Done():
		}
	}))
	s.publishAt("alice", nil, `{"mag":5,"place":"Napier"}`+"\n"+`{"mag":9}`)
	first.await(acknowledged, "yes").signal(syscall.SIGTERM).says("stopping")
	close(signalled)
	first.exits(0).printed("magnitude 5 at Napier")
	if strings.Contains(first.stderr.String(), "failed") {
		first.fail("began an event after it was told to stop")
	}
	start(n.url).says("try 1 of ").signal(syscall.SIGTERM).exits(0).printed()
}

func TestSlowTheExampleWorkerReportsAndAcknowledgesAGap(t *testing.T) {
	nodeJS := needForExample(t, "node")
	s := newSandbox(t)
	s.write("app.token", "any")
	url, posts := standIn(t, `{"kind":"ready","worker":7}`, `{"kind":"gap","possible":true,"ack":41,"try":1}`)
	s.startProgram(nodeJS, []string{"HEDGEROW_URL=" + url, "HEDGEROW_TOKEN_FILE=app.token"}, examplePath("worker.mjs"), "quakes", "alerts").
		says("events may be missing").await(posts, "/v1/durable/alerts/ack/41\n")
}
