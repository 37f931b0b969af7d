package soak

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

// maxInGaps is the share of the due events that may be in gaps. A network that
// delivered nothing, and said so, would keep its promise and be of no use.
const maxInGaps = 0.01

// A report is the result of a soak.
type report struct {
	judge.Outcome
	duration                     time.Duration
	published, subscriptions     int
	kills, revocations, cuts     int
	cronRuns, absences, restores int
	watched                      []*watched
}

// watch has a process sampled, in place of any that had its name.
func (r *report) watch(name string, client *api.Client) {
	if i := slices.IndexFunc(r.watched, func(w *watched) bool { return w.name == name }); i >= 0 {
		r.watched[i].client = client
		return
	}
	r.watched = append(r.watched, &watched{name: name, client: client})
}

// latest sums the last samples of all watched processes.
func (r *report) latest() (heap, goroutines float64) {
	for _, w := range r.watched {
		if last := len(w.heap) - 1; last >= 0 {
			heap, goroutines = heap+w.heap[last].value, goroutines+w.goroutines[last].value+goroutinesPerPeer*w.peers[last].value
		}
	}
	return heap, goroutines
}

func mebibytes(bytes float64) string { return fmt.Sprintf("%.2fMiB", bytes/(1<<20)) }

func count(n float64) string { return fmt.Sprintf("%.0f", n) }

func (t trend) describe(format func(float64) string) string {
	switch {
	case !t.judged:
		return format(t.late)
	case t.grows:
		return format(t.early) + " to " + format(t.late) + ", GROWS"
	}
	return format(t.early) + " to " + format(t.late)
}

func (r *report) write(w io.Writer) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(name, format string, args ...any) { fmt.Fprintf(table, name+"\t"+format+"\n", args...) }
	row("duration", "%v", r.duration)
	row("faults", "%d kills, %d revocations, %d cuts of the relay, %d absences, %d restores",
		r.kills, r.revocations, r.cuts, r.absences, r.restores)
	row("published", "%d, of which %d by cron jobs", r.published, r.cronRuns)
	row("expected", "%d, by %d subscriptions", r.Expected, r.subscriptions)
	row("delivered", "%d, the slowest in %v", r.Delivered, r.Slowest.Round(time.Millisecond))
	row("in gaps", "%d, with %d gaps and %d possible gaps reported, %d of them open",
		r.Missing-r.Silent, r.Gaps, r.PossibleGaps, r.OpenGaps)
	row("late", "%d", r.Late)
	row("silent", "%d", r.Silent)
	row("duplicates", "%d", r.Duplicates)
	row("unexpected", "%d, of which %d after a revocation", r.Unexpected, r.Barred)
	fmt.Fprintln(table, "\nprocess\tlive heap\tpeers\tother goroutines")
	for _, p := range r.watched {
		row(p.name, "%s\t%s\t%s", heapRule.apply(p.heap, r.duration).describe(mebibytes),
			peerRule.apply(p.peers, r.duration).describe(count), goroutineRule.apply(p.goroutines, r.duration).describe(count))
	}
	if r.duration < heapRule.shortest() {
		fmt.Fprintf(table, "\nToo short to judge all growth: goroutines take a soak of %v, and the heap one of %v.\n", goroutineRule.shortest(), heapRule.shortest())
	}
	_ = table.Flush() // It writes to memory.
	_, err := io.WriteString(w, text.String())
	return err
}

// failure says why the soak failed, or is nil.
func (r *report) failure() error {
	var reasons []string
	switch {
	case !r.Kept():
		reasons = append(reasons, fmt.Sprintf(
			"%d events lost in silence, %d in gaps although others had them, %d late without an open gap, %d duplicates, %d unexpected",
			r.Silent, r.Forsaken, r.Unannounced, r.Duplicates, r.Unexpected))
	case r.Expected == 0:
		reasons = append(reasons, "no event was due")
	case float64(r.Missing) > maxInGaps*float64(r.Expected):
		reasons = append(reasons, fmt.Sprintf("%d of %d events were in gaps", r.Missing, r.Expected))
	}
	for _, p := range r.watched {
		if heapRule.apply(p.heap, r.duration).grows {
			reasons = append(reasons, "the heap of "+p.name+" grows")
		}
		if peerRule.apply(p.peers, r.duration).grows {
			reasons = append(reasons, "the peers of "+p.name+" grow")
		}
		if goroutineRule.apply(p.goroutines, r.duration).grows {
			reasons = append(reasons, "the goroutines of "+p.name+" grow")
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	return errors.New("the soak failed: " + strings.Join(reasons, "; "))
}
