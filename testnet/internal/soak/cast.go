package soak

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

const eventType = "quakes"

// The schema has few cells, so that most events of even a short feed are warm.
// Its retain outlasts any absence, and still lets what is kept for that long reach its full size early.
const schemaSource = `
[types.quakes]
retain = "3m"

[types.quakes.attributes]
mag = { type = "number", min = 0, max = 8, step = 2 }
net = { type = "string", required = true }
nst = { type = "integer", min = 0, max = 255, step = 128 }
`

func makeEvent(id int) []byte {
	net := []string{"ak", "ci", "us"}[rand.IntN(3)]
	return fmt.Appendf(nil, `{"id":%d,"mag":%.1f,"net":%q,"nst":%d}`, id, 8*rand.Float64(), net, rand.IntN(160))
}

// A fate is what befalls a member again and again.
type fate int

const (
	spared fate = iota
	// resubscribed ends the subscription and makes another in the same process.
	resubscribed
	// restarted kills the process and starts it again in its folder.
	restarted
	// replaced kills the process, and enrols a new member.
	replaced
	// revoked revokes the member, and enrols a new one.
	revoked
	// away stops the process in good order, and starts it again after awayFor.
	away
)

// A role is played by one member at a time.
type role struct {
	name string
	// Its fate strikes, or its cron job runs, at first and from then on once in a period.
	fate          fate
	first, period time.Duration
	// filter and grant are a subscriber's.
	filter, grant    judge.Condition
	ordered, durable bool
}

// longLived reports whether one process plays the role from start to end.
func (r role) longLived() bool { return r.fate == spared || r.fate == resubscribed }

// owedEverything reports whether no gap should keep from a subscriber what others have. It must stay to
// the end to get late events, and an ordered one takes none.
func (r role) owedEverything() bool { return !r.ordered && (r.durable || r.fate == spared) }

// cycle is the time after which all faults repeat.
const cycle = 2 * time.Minute

// Once in a cycle the relay is cut off, so that all its children lose their parent.
const (
	firstCut = 100 * time.Second
	cutFor   = 8 * time.Second
)

// awayFor is longer than seats keep events in memory, so the relay's disk must serve the first of them.
const awayFor = cycle + 15*time.Second

// Once, the key server is backed up, and a little later replaced by that backup. That is
// within the first cycle, so that its new process is watched for growth like the others.
const (
	backupAt     = 88 * time.Second
	restoreAfter = 7 * time.Second
)

var (
	mag = judge.Attribute{Name: "mag", Field: "mag"}
	net = judge.Attribute{Name: "net", Field: "net", IsString: true}
	nst = judge.Attribute{Name: "nst", Field: "nst"}

	// Many want the strong quakes. At degree 1 they form a chain, so each kill
	// leaves orphans.
	strong = judge.Compare(mag, judge.AtLeast, "4")
	alaska = judge.Compare(net, judge.Equal, "ak")
)

var publishers = []role{
	{name: "pub-a"},
	{name: "pub-b"},
	{name: "pub-restarted", fate: restarted, first: 35 * time.Second, period: cycle},
}

var cronJobs = []role{
	{name: "cron-a", period: 5 * time.Second},
	{name: "cron-b", first: 2 * time.Second, period: 12 * time.Second},
}

var subscribers = []role{
	{name: "everything"},
	{name: "replaced", fate: replaced, first: 10 * time.Second, period: cycle / 6, filter: strong},
	{name: "restarted", fate: restarted, first: 65 * time.Second, period: cycle, filter: judge.Compare(mag, judge.Greater, "4.4")},
	{name: "revoked-a", fate: revoked, first: 20 * time.Second, period: cycle, grant: strong},
	{name: "durable", fate: restarted, first: 45 * time.Second, period: cycle / 2, filter: strong, durable: true},
	{name: "resubscribed", fate: resubscribed, first: 55 * time.Second, period: cycle, grant: strong, filter: judge.Compare(nst, judge.Less, "140")},
	{name: "revoked-b", fate: revoked, first: 80 * time.Second, period: cycle, grant: judge.Compare(net, judge.In, "ak", "ci"), filter: judge.Compare(mag, judge.Less, "5")},
	{name: "ordered", filter: judge.Either(strong, alaska), ordered: true},
	// These two take turns, so each cycle has one that leaves and one that returns.
	{name: "away-a", fate: away, first: 15 * time.Second, period: 2 * cycle, durable: true},
	{
		name: "away-b", fate: away, first: 15*time.Second + cycle, period: 2 * cycle,
		filter: judge.Either(strong, alaska), durable: true,
	},
}
