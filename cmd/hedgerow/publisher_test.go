package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
)

func TestAChangeInTheMiddleOfAChunkLeavesTheRestUnjudged(t *testing.T) {
	typed, err := newTyping(testSchema, "quakes")
	if err != nil {
		t.Fatal(err)
	}
	var stderr strings.Builder
	p := newPublisher(&attachment{}, typed, &stderr)
	for line := 1; line <= 6; line++ {
		r := readResult{record: records.Record{Line: line, JSON: []byte("{}"), Type: typed.typ}}
		if line == 2 || line == 4 {
			r.err = &records.Error{Line: line, Err: errors.New("bad")}
		}
		p.chunk = append(p.chunk, pending{r, p.nextPlace(line)})
	}
	// The node took line 1 and refused line 3. Line 4 may be good under the new schema.
	err = p.settle(api.PublishResult{Accepted: 1, Rejected: []api.Rejection{{Line: 2, Error: "refused"}}, Schema: "new"})
	if got := stderr.String(); err != nil || p.rejected != 2 || !strings.Contains(got, "line 2: bad") || !strings.Contains(got, "line 3: refused") {
		t.Errorf("got %v, and the messages %q", err, got)
	}
	if len(p.chunk) != 3 || p.chunk[0].at.line != 4 {
		t.Errorf("%+v is left, want lines 4 to 6", p.chunk)
	}
}
