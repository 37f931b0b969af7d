package runner

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

// A checkReport is the result of a check.
type checkReport struct {
	Nodes     int `json:"nodes"`
	Published int `json:"published"`
	judge.Verdict
	MaxDepth int    `json:"max_depth"`
	Gaps     uint64 `json:"gaps"`
	// Silent counts the missing events that no gap covered.
	Silent    int     `json:"silent"`
	Recovered uint64  `json:"recovered"`
	Overhead  float64 `json:"overhead"`
	Replaced  int     `json:"replaced"`

	outside uint64
}

// traffic sums what nodes have sent, and what came of it.
type traffic struct{ sent, delivered, recovered uint64 }

func (t *traffic) add(m *member, status report.Status) {
	t.sent += status.Sent.Bytes
	t.delivered += m.bytes.Load()
	t.recovered += status.Recovery.Recovered
}

// overhead is how many more bytes were sent, since an earlier time, for each
// byte delivered.
func (t traffic) overhead(before traffic) float64 {
	if t.delivered == 0 {
		return 0
	}
	ratio := (float64(t.sent)-float64(before.sent))/float64(t.delivered) - 1
	return math.Round(100*max(ratio, 0)) / 100
}

// covered counts a member's missing events that lie in a gap that it reported.
// feeds has each publisher's open feed, whose numbers are those of its latest
// events. Any earlier ones went out in the feed before, as an epoch ended.
func (r *run) covered(m *member, feeds map[string]report.FeedStatus) int {
	gaps := m.reportedGaps()
	if len(gaps) == 0 {
		return 0
	}
	total, sent := map[int]uint64{}, map[int]uint64{}
	for _, event := range r.workload.Events {
		total[event.Publisher]++
	}
	for _, event := range r.workload.Events {
		sent[event.Publisher]++
		publisher, seq := r.workload.Members[event.Publisher].Name, sent[event.Publisher]
		open := feeds[publisher]
		earlier := total[event.Publisher] - open.Published
		inOpen := seq > earlier
		if inOpen {
			seq -= earlier
		}
		if slices.ContainsFunc(gaps, func(gap api.Envelope) bool {
			return (gap.Publisher == "" || gap.Publisher == publisher) &&
				(gap.Feed == "" || (gap.Feed == open.Feed) == inOpen) &&
				seq >= gap.First && (seq <= gap.Last || gap.Last == 0)
		}) {
			m.ledger.InGap(publisher, event.Parsed)
		}
	}
	return m.ledger.Covered()
}

func (r checkReport) write(w io.Writer, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(w).Encode(r)
	}
	_, err := fmt.Fprintf(w, `nodes       %d
replaced    %d
published   %d
expected    %d
delivered   %d
missing     %d
silent      %d
duplicates  %d
unexpected  %d
gaps        %d
recovered   %d
overhead    %.2f
outside     %d
max depth   %d
`, r.Nodes, r.Replaced, r.Published, r.Expected, r.Delivered, r.Missing, r.Silent, r.Duplicates, r.Unexpected,
		r.Gaps, r.Recovered, r.Overhead, r.outside, r.MaxDepth)
	return err
}

// failure says why the check failed, or is nil.
func (r checkReport) failure(routing node.Routing) error {
	switch {
	case r.Missing > 0:
		return fmt.Errorf("the check failed: %d missing (%d covered by a gap, %d lost in silence), %d duplicates, %d unexpected",
			r.Missing, r.Missing-r.Silent, r.Silent, r.Duplicates, r.Unexpected)
	case !r.Exact():
		return fmt.Errorf("the check failed: %d duplicates, %d unexpected", r.Duplicates, r.Unexpected)
	case r.Gaps > 0:
		return fmt.Errorf("the check failed: no event is missing, yet subscriptions reported %d gaps", r.Gaps)
	case r.outside > 0 && routing != node.Flood:
		return fmt.Errorf("the check failed: seats were sent %d events outside their credentials", r.outside)
	}
	return nil
}
