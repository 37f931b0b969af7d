package story

import (
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/story/verdict"
)

// A recorder takes down what happens, for the judge and for a person who replays the story.
type recorder struct {
	// transcript is nil unless somebody reads it.
	transcript io.Writer

	mu      sync.Mutex
	history verdict.History
	// payloads has the ID of each event by its bytes.
	payloads map[string]int
}

// edit runs f, which alone may touch the history and all that it points to.
func (r *recorder) edit(f func(*verdict.History)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f(&r.history)
}

func (r *recorder) judge() (v verdict.Verdict) {
	r.edit(func(h *verdict.History) {
		h.End = time.Now()
		v = verdict.Judge(h)
	})
	return v
}

// addEvent numbers an event and judges it against its publisher's grant. It returns
// a payload that no other event has.
func (r *recorder) addEvent(e *verdict.Event, grant judge.Condition, value, padding int) (payload []byte, err error) {
	r.edit(func(h *verdict.History) {
		e.ID = len(h.Events)
		payload = fmt.Appendf(nil, `{"id":%d,"v":%d,"w":%d,"site":%q,"spare":true,"padding":"%*s"}`,
			e.ID, value, e.ID%3, sites[e.ID%len(sites)], padding, "")
		e.Content, err = judge.ParseEvent(payload)
		e.Granted = grant.Holds(e.Content)
		h.Events, r.payloads[string(payload)] = append(h.Events, e), e.ID
	})
	return payload, err
}

// identify returns the ID of the event that has this payload, publisher and type, or -1.
func (r *recorder) identify(payload []byte, publisher, typ string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	id, ok := r.payloads[string(payload)]
	if !ok || r.history.Events[id].Publisher != publisher || r.history.Events[id].Type != typ {
		return -1
	}
	return id
}

// say adds a line to the transcript.
func (r *recorder) say(who, format string, args ...any) {
	if r.transcript != nil {
		now := time.Now().UTC().Format("Jan 2 15:04:05.000")
		fmt.Fprintf(r.transcript, "%s %-7s %s\n", now, who, fmt.Sprintf(format, args...))
	}
}

// logOf returns a logger whose records go to the transcript.
func (r *recorder) logOf(who string) *slog.Logger {
	if r.transcript == nil {
		return slog.New(slog.DiscardHandler)
	}
	withoutTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	return slog.New(slog.NewTextHandler(logWriter{r, who}, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
}

type logWriter struct {
	recorder *recorder
	who      string
}

func (w logWriter) Write(line []byte) (int, error) {
	w.recorder.say(w.who, "%s", line[:len(line)-1])
	return len(line), nil
}
