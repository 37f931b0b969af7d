package feed_test

// These tests show what forwarders, subscribers and publishers learn, and that it is no more.

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func TestNoValueAppearsInAFrame(t *testing.T) {
	w := newWorld(t).granting(variedGrants...)
	values := w.Values(vitals, icuEvent)
	apart := w.writer.Seal(w.writer.Prepare(values), []byte(icuEvent), []byte("an opaque payload"), now)
	b := w.writer.Sign(0, []*feed.Event{apart, w.seal(icuEvent)}, false)
	h := w.hop()
	sent := slices.Concat(wire.Marshal(h.encode(feedOpen(w.feed, b))), wire.Marshal(h.encode(data(w.feed, b))))

	// Anything shorter than these would turn up in random bytes.
	secrets := []string{"intensive", `:131,`, "north-wing", "room-seven", "irregular", "opaque", "pulse"}
	for _, c := range slices.Concat(append(w.space.Carried(values), w.subscriber("", variedGrants...).seats)...) {
		if len(c.Path) >= 4 {
			secrets = append(secrets, c.Path)
		}
	}
	for _, secret := range secrets {
		if bytes.Contains(sent, []byte(secret)) {
			t.Errorf("a frame holds %q", secret)
		}
	}
}

func TestTagsAndLocksLookAlikeForAllValues(t *testing.T) {
	w := newWorld(t).granting(variedGrants...)
	events := w.batch(icuEvent, icuEvent, maternityEvent, `{}`, `{}`, `{"ward":"maternity"}`).Events
	seen, locks := map[string]bool{}, map[*feed.Lock]bool{}
	for _, e := range events {
		if len(e.Tags) != len(events[0].Tags) || len(e.Lock.Bytes) != len(events[0].Lock.Bytes) {
			t.Errorf("event %d stands out by the size of its tags or lock", e.Seq)
		}
		var parts [][]byte
		for d := range w.space.Dimensions() {
			tags := slices.Collect(slices.Chunk(w.feed.Tags(e, d), tag.Size))
			if len(tags) != w.space.Levels(d) || !slices.IsSortedFunc(tags, bytes.Compare) {
				t.Errorf("event %d, dimension %d: tags %x are not %d in order", e.Seq, d, tags, w.space.Levels(d))
			}
			parts = append(parts, tags...)
		}
		if !locks[e.Lock] {
			parts, locks[e.Lock] = slices.Concat(parts, hintsOf(e.Lock), maskedOf(e.Lock)), true
		}
		// Padding that was not random, or a hint that stayed with its identity, would repeat.
		for _, part := range parts {
			if seen[string(part)] {
				t.Errorf("event %d repeats %x", e.Seq, part)
			}
			seen[string(part)] = true
		}
	}
	if bytes.Equal(events[0].Ciphertext, events[1].Ciphertext) {
		t.Error("equal events have equal ciphertexts")
	}
}

func TestALocksSizeShowsHowManyPatternsMatchOnlyPastSixteenAndWithinAFactorOfTwo(t *testing.T) {
	// An event with the pulse p matches p of these grants, and the empty pattern.
	for grants, entriesByPulse := range map[int]map[int]int{
		0:  {0: 1},
		2:  {0: 3, 1: 3, 2: 3},
		15: {0: 16, 7: 16, 15: 16},
		16: {0: 16, 15: 16, 16: 32},
		40: {0: 16, 15: 16, 16: 32, 31: 32, 32: 64, 40: 64},
	} {
		var all []string
		for i := range grants {
			all = append(all, fmt.Sprintf("pulse > %d and pulse < 201", i))
		}
		w := newWorld(t).granting(all...)
		for pulse, entries := range entriesByPulse {
			if got := len(w.seal(fmt.Sprintf(`{"pulse":%d}`, pulse)).Lock.Bytes); got != 40+48*entries {
				t.Errorf("with %d of %d grants met, a lock has %d bytes, want %d entries", pulse, grants, got, entries)
			}
		}
	}
}

func TestEventsShareALockJustIfTheyAgreeInAllPatterns(t *testing.T) {
	w := newWorld(t).granting("pulse >= 128", `ward = "a" and pulse > 150`, `note = "stable"`)
	groups := [][]string{
		{`{}`, `{"ward":"a"}`, `{"ward":"b","bed":"1/2","note":"worse"}`},
		{`{"pulse":0}`, `{"pulse":127,"ward":"a"}`},
		{`{"pulse":128}`, `{"pulse":150,"ward":"a"}`, `{"pulse":255}`},
		{`{"pulse":151,"ward":"a"}`, `{"pulse":255,"ward":"a","bed":"3"}`},
		// Nobody has a grant for these two wards, which the publisher cannot know.
		{`{"pulse":151,"ward":"b"}`},
		{`{"pulse":151,"ward":"c"}`},
		{`{"note":"stable"}`, `{"note":"stable","ward":"c"}`},
	}
	groupOf := map[*feed.Lock]int{}
	for i, group := range groups {
		for j, event := range group {
			l := w.seal(event).Lock
			if other, seen := groupOf[l]; seen != (j > 0) || seen && other != i {
				t.Errorf("%s does not share its lock with just %q", event, group)
			}
			groupOf[l] = i
		}
	}
}

// A subscriber sorts the events that it can open by a value, and looks for where their lock changes.
func TestASubscriberLearnsWhereOtherRangesEndOnlyAsCloselyAsItsEventsLie(t *testing.T) {
	changesUnder := func(othersGrant string) (after []int) {
		w := newWorld(t).granting(icuOnly, othersGrant)
		own := w.subscriber("", icuOnly)
		var last *feed.Event
		for pulse := 0; pulse < 250; pulse += 10 {
			e := w.seal(fmt.Sprintf(`{"ward":"intensive-care","pulse":%d}`, pulse))
			if delivered, err := own.receive(w.feed, e); len(delivered) != 1 {
				t.Fatalf("the pulse %d is delivered %d times: %v", pulse, len(delivered), err)
			}
			if last != nil && e.Lock.Hash != last.Lock.Hash {
				after = append(after, pulse-10)
			}
			last = e
		}
		return after
	}
	for othersGrant, want := range map[string][]int{
		"pulse > 70 and pulse < 139": {70, 130},
		// It cannot tell these from the first, nor whose ward the last one is for.
		"pulse > 78 and pulse < 132":                        {70, 130},
		`pulse > 70 and pulse < 139 and ward = "maternity"`: {70, 130},
		"pulse > 80 and pulse < 139":                        {80, 130},
		"pulse > 71 and pulse < 79":                         nil,
	} {
		if got := changesUnder(othersGrant); !slices.Equal(got, want) {
			t.Errorf("beside %q, the lock changes after the pulses %v, want %v", othersGrant, got, want)
		}
	}
}

// It does so by trying the token on events that it can open.
func TestASubscriberLearnsWhatAChildsTokenStandsForAndWhichOtherEventsMatchIt(t *testing.T) {
	const own, childs = "pulse < 128", icuOnly
	w := newWorld(t).granting(own, childs)
	parent, shown := w.subscriber("", own), w.subscriber("", childs).keys.GetSeats()[0].GetToken()
	for _, pulse := range []int{70, 200} {
		for _, ward := range []string{"maternity", "intensive-care"} {
			e := w.seal(fmt.Sprintf(`{"ward":%q,"pulse":%d}`, ward, pulse))
			matches, opens := w.recognises(e, shown), w.canDecrypt(e, parent.keys) || w.secretIn(e, shown) != nil
			if matches != (ward == "intensive-care") || opens != (pulse < 128) {
				t.Errorf("in %s with the pulse %d, the token matching is %t, and the parent opening is %t", ward, pulse, matches, opens)
			}
		}
	}
}

func TestAnEntrysPlaceDoesNotShowItsPattern(t *testing.T) {
	w := newWorld(t).granting(icuOnly, fastInICU, "pulse < 21")
	secret, err := w.secrets.Get(w.feed, w.subscriber("", fastInICU).keys.GetSeats()[0].GetToken())
	check(t, err)
	places := map[int]bool{}
	for range 200 {
		w.writer.ForgetLocks()
		parsed, err := lock.Parse(w.seal(icuEvent).Lock.Bytes)
		check(t, err)
		if place, found := parsed.Find(secret); found {
			places[place] = true
		}
	}
	if len(places) != 4 {
		t.Errorf("of four places, the entry was only ever in %v", places)
	}
}

func TestTheListShowsAttributesEndsAndWrittenOperandsAndNoOtherValue(t *testing.T) {
	listOf := func(grants ...string) []byte {
		w := newWorld(t)
		w.Grant(vitals, grants...)
		return wire.Marshal(w.Patterns(vitals, 0))
	}
	// A publisher cannot tell these from each other, and so learns neither their values nor how many grants there are.
	for _, alike := range [][2][]string{
		{{icuOnly}, {`ward in ("a", "b")`, `ward = "c"`}},
		{{"pulse >= 128"}, {"pulse < 128"}},
		{{fastInICU}, {`pulse >= 131 and ward in ("a", "b")`, `ward = "c" and pulse > 130`}},
		{{`pulse = 7 and bed starts_with "a/b"`}, {`pulse in (8, 200) and bed starts_with "north-wing/one/"`}},
		{{`ward ends_with "care"`}, {`ward ends_with "nity"`}},
	} {
		if !bytes.Equal(listOf(alike[0]...), listOf(alike[1]...)) {
			t.Errorf("the list tells %q from %q", alike[0], alike[1])
		}
	}
	for grant, shown := range map[string]string{
		fastInICU: "pulse >= 131", `bed = "one"`: "bed", `note = "stable"`: "stable", `ward != "maternity"`: "maternity",
	} {
		if !bytes.Contains(listOf(grant), []byte(shown)) {
			t.Errorf("the list for %q lacks %q", grant, shown)
		}
	}
	if bytes.Equal(listOf(`ward ends_with "care"`), listOf(`ward ends_with "are"`)) {
		t.Error("the list lacks the length of an affix")
	}
}

// It does so by trying the token on events of its own.
func TestAPublisherLearnsWhatATokenShownToItStandsFor(t *testing.T) {
	w := newWorld(t).granting(fastInICU)
	seat := w.subscriber("", fastInICU).keys.GetSeats()[0]
	if seat.GetDimension() != credentials.GrantTree {
		t.Fatalf("the seat is in dimension %d", seat.GetDimension())
	}
	for _, ward := range []string{"maternity", "intensive-care", "surgery"} {
		got := w.recognises(w.seal(`{"pulse":200,"ward":"`+ward+`"}`), seat.GetToken())
		if got != (ward == "intensive-care") {
			t.Errorf("the token matching %s is %t", ward, got)
		}
	}
}
