package feed_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cost"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// The counts of curve work are process-wide, so no test here is parallel.

// A workload is one event, of 1 KiB, and a subscriber whose grant names each
// of its attributes. These have 256 cells.
type workload struct {
	*world
	event  string
	reader *subscriber
}

func newWorkload(t testing.TB, attributes int) *workload {
	source, event := "[types.vitals.attributes]\n", "{"
	var conditions []string
	for i := range attributes {
		source += fmt.Sprintf("a%d = { type = 'integer', min = 0, max = 255, step = 1 }\n", i)
		event += fmt.Sprintf(`"a%d":100,`, i)
		conditions = append(conditions, fmt.Sprintf("a%d >= 64 and a%[1]d < 128", i))
	}
	grant := strings.Join(conditions, " and ")
	w := worldOf(t, source).granting(grant)
	return &workload{w, fmt.Sprintf(`%-1017s"x":""}`, event), w.subscriber("", grant)}
}

// publisher returns the work of publishing one event in a batch of its own.
func (w *workload) publisher() func() {
	encoder := feed.NewEncoder()
	values, payload := w.Values(vitals, w.event), []byte(w.event)
	return func() {
		e := w.writer.Seal(w.writer.Prepare(values), nil, payload, now)
		wire.Marshal(encoder.Encode(data(w.feed, w.writer.Sign(e.Seq-1, []*feed.Event{e}, false))))
	}
}

// forwarder returns the work of verifying a batch of one, testing it for a
// child, and sending it on.
func (w *workload) forwarder() func() {
	in, out, secrets := w.hop(), feed.NewEncoder(), feed.NewSecrets()
	in.pass(data(w.feed, w.batch(w.event)))
	received := wire.Marshal(in.encode(data(w.feed, w.batch(w.event))))
	child := w.reader.keys.GetSeats()[0]
	return func() {
		in.verifier.ForgetBatches()
		var frame wire.Frame
		check(w.t, wire.Unmarshal(received, &frame))
		m, err := in.decoder.Decode(&frame)
		check(w.t, err)
		secret, err := secrets.Get(m.Feed, child.GetToken())
		check(w.t, err)
		wanted := m.Batches[0].Subset(func(e *feed.Event) bool {
			return m.Feed.Matches(e, int(child.GetDimension()), secret)
		})
		if len(wanted.Events) != 1 {
			w.t.Fatal("the child's token does not match")
		}
		wire.Marshal(out.Encode(data(m.Feed, wanted)))
	}
}

// subscriber returns the work of opening a verified event. It takes turns with
// two, so that having seen the very event before is not what makes it warm.
func (w *workload) subscriber() func() {
	e, next := w.seal(w.event), w.seal(w.event)
	return func() {
		_, err := w.reader.Open(w.feed, e, w.reader.seats[0])
		check(w.t, err)
		e, next = next, e
	}
}

var roles = []struct {
	name string
	work func(*workload) func()
}{
	{"publisher", (*workload).publisher},
	{"forwarder", (*workload).forwarder},
	{"subscriber", (*workload).subscriber},
}

// warmCost runs work once to warm it, then for as long as more says, and fails
// if those runs touch the curve.
func warmCost(t testing.TB, work func(), more func() bool) {
	cold := cost.Total()
	work()
	warm := cost.Total()
	if warm == cold {
		t.Fatal("the first event did no curve work, so the counts show nothing")
	}
	for more() {
		work()
	}
	if after := cost.Total(); after != warm {
		t.Fatalf("warm events did curve work: from %+v to %+v", warm, after)
	}
}

func times(n int) func() bool {
	return func() bool {
		n--
		return n >= 0
	}
}

func TestAWarmEventDoesNoCurveWork(t *testing.T) {
	for _, role := range roles {
		t.Run(role.name, func(t *testing.T) { warmCost(t, role.work(newWorkload(t, 3)), times(5)) })
	}
}

// renewingLocks returns the work of sealing and opening an event whose lock is new to both sides.
func (w *workload) renewingLocks() func() {
	var last *feed.Lock
	return func() {
		w.writer.ForgetLocks()
		e := w.seal(w.event)
		_, err := w.reader.Open(w.feed, e, w.reader.seats[0])
		if err != nil || last != nil && e.Lock.Hash == last.Hash {
			w.t.Fatalf("the lock is not new, or does not open: %v", err)
		}
		last = e.Lock
	}
}

func TestANewLockDoesNoCurveWork(t *testing.T) {
	warmCost(t, newWorkload(t, 3).renewingLocks(), times(5))
}

func BenchmarkWarm(b *testing.B) {
	for _, role := range roles {
		b.Run(role.name, func(b *testing.B) {
			warmCost(b, role.work(newWorkload(b, 3)), b.Loop)
		})
	}
}

// BenchmarkWarmSeats opens an event at each seat that contains it, for subscriptions that have several.
func BenchmarkWarmSeats(b *testing.B) {
	for _, tc := range []struct{ name, filter string }{
		{"range", "a0 >= 90 and a0 < 200"},
		{"either", "a0 < 64 or a1 >= 64 and a1 < 128"},
		{"both", "a0 >= 64 and a0 < 128 or a1 >= 64 and a1 < 128"},
	} {
		for _, size := range []string{"small", "1KiB"} {
			b.Run(tc.name+"/"+size, func(b *testing.B) {
				w := newWorkload(b, 8)
				if size == "small" {
					w.event = strings.ReplaceAll(w.event, " ", "")
				}
				s, e := w.world.subscriber(tc.filter), w.seal(w.event)
				leaves := w.space.Leaves(w.Values(vitals, w.event))
				s.seats = slices.DeleteFunc(s.seats, func(c credentials.Credential) bool { return !c.Contains(leaves[c.Dimension]) })
				warmCost(b, func() {
					if delivered, err := s.receive(w.feed, e); len(delivered) != 1 {
						b.Fatalf("delivered %d times: %v", len(delivered), err)
					}
				}, b.Loop)
			})
		}
	}
}

func BenchmarkNewLock(b *testing.B) { warmCost(b, newWorkload(b, 3).renewingLocks(), b.Loop) }
