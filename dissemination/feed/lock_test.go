package feed_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// lockFor returns a lock of some entries in the world's feed, for the first reading keys of subscribers outside the
// grant tree.
func (w *world) lockFor(entries int, subscribers ...*subscriber) (encoded, secret []byte) {
	var recipients []lock.Recipient
	for _, s := range subscribers {
		secret, err := w.secrets.ForLocks(w.feed, s.keys.GetReadingKeys()[0].GetKey())
		check(w.t, err)
		recipients = append(recipients, lock.Recipient{Hinter: secret, Secret: secret})
	}
	return lock.New(w.feed.ID[:], 1<<40, recipients, entries)
}

// signUnder seals and signs an event as a publisher would that makes its own locks.
func (w *world) signUnder(encoded, secret, payload []byte) *feed.Batch {
	p := w.writer.Prepare(w.Values(vitals, icuEvent))
	p.Relock(encoded, secret)
	e := w.writer.Seal(p, []byte(icuEvent), payload, now)
	return w.writer.Sign(e.Seq-1, []*feed.Event{e}, false)
}

func (w *world) throughTheDisk(b *feed.Batch) (*feed.Batch, error) {
	return feed.NewVerifier(w.Authority).Unmarshal(w.feed, b.AppendStored(nil, noneApart), feed.NewSharedCache(nil))
}

func noneApart([32]byte, []byte) bool { return false }

func TestEveryHopRefusesAMalformedLockThatItsPublisherSigned(t *testing.T) {
	w := newWorld(t)
	sized := func(entries int) []byte {
		encoded, _ := w.lockFor(entries)
		return encoded
	}
	good, secret := w.lockFor(3, w.subscriber(""))
	head, entries := good[:lock.Size(0)], slices.Collect(slices.Chunk(good[lock.Size(0):], lock.Size(1)-lock.Size(0)))
	for name, test := range map[string]struct {
		lock []byte
		want error
	}{
		"sound":                 {good, nil},
		"16 entries":            {sized(16), nil},
		"32 entries":            {sized(32), nil},
		"one byte":              {good[:1], drops.Malformed},
		"no entry":              {head, drops.Malformed},
		"a byte short":          {good[:len(good)-1], drops.Malformed},
		"a byte long":           {append(slices.Clone(good), 0), drops.Malformed},
		"17 entries":            {sized(17), drops.Malformed},
		"48 entries":            {sized(48), drops.Malformed},
		"twice the most":        {sized(2 * credentials.MaxLockEntries), drops.Oversized},
		"an entry twice":        {slices.Concat(head, entries[0], entries[1], entries[1]), drops.Malformed},
		"a hint with two masks": {slices.Concat(head, entries[0], flipped(entries[0]), entries[2]), drops.Malformed},
		"the first two swapped": {slices.Concat(head, entries[1], entries[0], entries[2]), drops.Malformed},
		"the last two swapped":  {slices.Concat(head, entries[0], entries[2], entries[1]), drops.Malformed},
	} {
		t.Run(name, func(t *testing.T) {
			b, h := w.signUnder(test.lock, secret, nil), w.hop()
			_, err := h.send(data(w.feed, b))
			wantError(t, err, test.want)
			// The stream's table may hold it now, which must not let a later event refer to it.
			if _, err := h.send(data(w.feed, b)); (err == nil) != (test.want == nil) {
				t.Errorf("sent again, it gave %v", err)
			}
			if _, err := w.throughTheDisk(b); (err == nil) != (test.want == nil) {
				t.Errorf("read from the disk, it gave %v", err)
			}
		})
	}
}

// Without the commitment, a publisher could give two readers different keys, and one ciphertext that suits both.
func TestAReaderRefusesASecretThatTheLockDoesNotCommitTo(t *testing.T) {
	w := newWorld(t).granting(icuOnly)
	first, second := w.subscriber(""), w.subscriber("", icuOnly)
	forFirst, firstSecret := w.lockFor(1, first)
	forSecond, secondSecret := w.lockFor(1, second)
	entries := [][]byte{forFirst[lock.Size(0):], forSecond[lock.Size(0):]}
	slices.SortFunc(entries, bytes.Compare)
	twoFaced := slices.Concat(forFirst[:lock.Size(0)], entries[0], entries[1])

	forwarded := func(secret []byte) *feed.Event {
		return w.hop().pass(data(w.feed, w.signUnder(twoFaced, secret, nil))).Batches[0].Events[0]
	}
	w.wantDelivered(first, forwarded(firstSecret))
	_, err := second.receive(w.feed, forwarded(secondSecret))
	wantError(t, err, lock.ErrCommitment)
	wantError(t, err, drops.Unopenable)
}

func TestAWrongCommitmentIsReportedAtOneSeat(t *testing.T) {
	grants := []string{fastInICU, "pulse > 100", icuOnly, "pulse >= 128"}
	w := newWorld(t).granting(grants...)
	e := w.seal(icuEvent)
	e.Lock = feed.NewLock(slices.Concat(flipped(e.Lock.Bytes[:lock.Size(0)]), e.Lock.Bytes[lock.Size(0):]))
	for from := range grants {
		if count := w.subscriber("", grants[from:]...).reports(w, e, lock.ErrCommitment); count != 1 {
			t.Errorf("under %q, %d seats report it", grants[from:], count)
		}
	}
}

// wantLargestLockToArrive sends a batch over two hops with a disk between them.
func (w *world) wantLargestLockToArrive(b *feed.Batch, subscribers ...*subscriber) {
	w.t.Helper()
	if size := len(b.Events[0].Lock.Bytes); size != lock.MaxSize {
		w.t.Fatalf("the lock has %d bytes, not %d", size, lock.MaxSize)
	}
	var stream bytes.Buffer
	var frame wire.Frame
	h := w.hop()
	check(w.t, h.encoder.Write(&stream, data(w.feed, b)))
	check(w.t, wire.Read(&stream, &frame, wire.MaxFrame))
	m, err := h.decoder.Decode(&frame)
	check(w.t, err)
	b, err = w.throughTheDisk(m.Batches[0])
	check(w.t, err)
	e := w.hop().pass(data(w.feed, b)).Batches[0].Events[0]
	for _, s := range subscribers {
		w.wantDelivered(s, e)
	}
}

func TestTheLargestLockTravelsIsStoredAndOpens(t *testing.T) {
	w := newWorld(t)
	s := w.subscriber("")
	encoded, secret := w.lockFor(credentials.MaxLockEntries, s)
	w.wantLargestLockToArrive(w.signUnder(encoded, secret, make([]byte, feed.MaxSmall-1024)), s)
}

func TestSlowAnEventUnderTheMostGrantsOpensForThem(t *testing.T) {
	fixture.Slow(t, "8,000 pairings")
	var grants []string
	for i := range credentials.MaxLockEntries - 1 {
		grants = append(grants, fmt.Sprintf("pulse > 20 and pulse < %d", 300+i))
	}
	w := newWorld(t).granting(grants...)
	w.wantLargestLockToArrive(w.batch(icuEvent), w.subscriber(""), w.subscriber("", grants[0]), w.subscriber("", grants[len(grants)-1]))
}

// Under such a list an event would have an identity twice, and so a lock that every hop refuses or that it overflows.
func TestAListWithARepeatIsRefused(t *testing.T) {
	w := newWorld(t)
	notes := func(values ...string) *wire.Pattern {
		return &wire.Pattern{Equalities: []*wire.Equality{{Attribute: "note", Values: values}}}
	}
	for _, patterns := range [][]*wire.Pattern{
		{{Condition: "pulse >= 3"}, notes("a"), {Condition: "pulse >= 3"}},
		{notes("a", "a", "a")},
		{notes("a", "b", "a")},
	} {
		_, err := feed.NewList(w.space, &wire.PatternList{Type: vitals, Version: 1, Patterns: patterns})
		if err == nil || !strings.Contains(err.Error(), "repeat") {
			t.Errorf("%v gave %v", patterns, err)
		}
	}
}

func TestASeatInTheGrantTreeWithoutATokenIsRefused(t *testing.T) {
	w := newWorld(t).granting(fastInICU)
	keys := w.subscriber("", fastInICU).keys
	keys.Seats[0].Token, keys.Clauses[0].Terms[0].Credentials[0].Token = nil, nil
	if reader, err := feed.NewReader(w.space, keys, w.secrets); err == nil {
		_, err = reader.Open(w.feed, w.seal(icuEvent), credentials.Credential{Dimension: credentials.GrantTree, Path: string(keys.Seats[0].GetPath())})
		t.Errorf("the keys were taken, and opening gave %v", err)
	}
}
