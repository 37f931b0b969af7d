package judge

import (
	"fmt"
	"testing"
	"time"
)

func second(n int) time.Time { return time.Unix(int64(1000+n), 0) }

// A story has ten events of one publisher: number n at second n, the first five in
// feed a and the rest in feed b. Its subscriber wants all but the last, and is
// owed those from 2 on.
type story struct {
	t *testing.T
	*History
	stay *Stay
	term Term
	// late marks what is delivered.
	late bool
}

func (s story) event(n int) Event {
	e, err := ParseEvent(fmt.Appendf(nil, `{"n":%d}`, n))
	if err != nil {
		s.t.Fatal(err)
	}
	return e
}

func (s story) deliverTo(stay *Stay, numbers ...int) {
	for _, n := range numbers {
		place := Place{Feed: string(rune('a' + (n-1)/5)), Seq: uint64((n-1)%5 + 1)}
		s.Delivered(stay, "pub", s.event(n), place, s.late, second(n+1))
	}
}

func (s story) deliver(numbers ...int) { s.deliverTo(s.stay, numbers...) }

// deliverLate delivers some events marked late, and leaves the mark off for the next.
func (s story) deliverLate(numbers ...int) {
	s.late = true
	s.deliver(numbers...)
}

// crashAfter kills the publisher between two events that it has already published.
func (s story) crashAfter(n int) {
	all := s.by["pub"]
	s.by["pub"] = all[:n]
	s.Crashed("pub")
	s.by["pub"] = all
}

func (s story) gap(feed string, first, last uint64) {
	s.Reported(s.stay, Gap{Publisher: "pub", Feed: feed, First: first, Last: last, Reported: second(20)})
}

func TestHistoryJudgesAStay(t *testing.T) {
	type counts struct{ missing, silent, duplicates, unexpected, barred, forsaken, unannounced int }
	for name, c := range map[string]struct {
		tell func(*story)
		want counts
	}{
		"all that is due":       {func(s *story) { s.deliver(2, 3, 4, 5, 6, 7, 8, 9) }, counts{}},
		"one from before ready": {func(s *story) { s.deliver(1, 2, 3, 4, 5, 6, 7, 8, 9) }, counts{}},
		"a silent loss":         {func(s *story) { s.deliver(2, 3, 5, 6, 7, 8, 9) }, counts{missing: 1, silent: 1}},
		"a repeat":              {func(s *story) { s.deliver(2, 3, 3, 4, 5, 6, 7, 8, 9) }, counts{duplicates: 1}},
		"no match, and a fake":  {func(s *story) { s.deliver(2, 3, 4, 5, 6, 7, 8, 9, 10, -1) }, counts{unexpected: 2}},
		"killed early": {func(s *story) {
			s.term.Until = second(4)
			s.deliver(2, 3, 4, 6)
		}, counts{}},
		"after a revocation": {func(s *story) {
			s.term.Until, s.term.Barred = second(3), second(4)
			s.deliver(2, 3, 4, 5)
		}, counts{unexpected: 1, barred: 1}},
		"a gap that is too narrow": {func(s *story) {
			s.deliver(2, 3, 4, 5, 9)
			s.gap("b", 2, 2)
		}, counts{missing: 3, silent: 2}},
		"a gap in another feed": {func(s *story) {
			s.deliver(2, 3, 5, 6, 7, 8, 9)
			s.gap("b", 1, 5)
		}, counts{missing: 1, silent: 1}},
		"a tail that nobody got": {func(s *story) {
			s.deliver(2, 3, 7, 8, 9)
			s.gap("a", 4, 0)
		}, counts{missing: 3, silent: 1}},
		"a gap from before the event": {func(s *story) {
			s.deliver(2, 3, 4, 6, 7, 8, 9)
			s.Reported(s.stay, Gap{Publisher: "pub", Feed: "a", First: 1, Reported: second(4)})
		}, counts{missing: 1, silent: 1}},
		"whole feeds excuse only whole feeds": {func(s *story) {
			s.deliverTo(NewStay(Condition{}), 9)
			s.deliver(2, 4, 5)
			s.gap("", 0, 0)
		}, counts{missing: 5, silent: 1}},
		"whole feeds excuse only their times": {func(s *story) {
			s.deliverTo(NewStay(Condition{}), 9)
			s.deliver(2, 3, 4, 5)
			s.Reported(s.stay, Gap{Publisher: "pub", From: second(8), Until: second(8), Reported: second(20)})
		}, counts{missing: 4, silent: 2}},
		"late after an open gap": {func(s *story) {
			s.deliver(2, 3, 4, 5)
			s.Reported(s.stay, Gap{Publisher: "pub", From: second(6), Until: second(9), Open: true, Reported: second(20)})
			s.deliverLate(6, 7, 8, 9)
		}, counts{}},
		"late after a final gap": {func(s *story) {
			s.deliver(2, 3, 5, 6, 7, 8, 9)
			s.gap("a", 4, 4)
			s.deliverLate(4)
		}, counts{unannounced: 1}},
		"the last events before a crash are overtaken": {func(s *story) {
			s.crashAfter(5)
			s.deliver(2, 3, 6, 7, 8, 9)
			s.deliverLate(4, 5)
		}, counts{}},
		"the last event is overtaken without a crash": {func(s *story) {
			s.deliver(2, 3, 4, 6, 7, 8, 9)
			s.deliverLate(5)
		}, counts{unannounced: 1}},
		"late after a crash and a final gap": {func(s *story) {
			s.crashAfter(5)
			s.deliver(2, 3, 4, 6, 7, 8, 9)
			s.gap("a", 5, 0)
			s.deliverLate(5)
		}, counts{unannounced: 1}},
		"overtaken within a crashed feed": {func(s *story) {
			s.crashAfter(5)
			s.deliver(2, 3, 5, 6, 7, 8, 9)
			s.deliverLate(4)
		}, counts{unannounced: 1}},
		"late after a crash, but not overtaken": {func(s *story) {
			s.crashAfter(5)
			s.deliver(2, 3, 4)
			s.deliverLate(5)
			s.deliver(6, 7, 8, 9)
		}, counts{unannounced: 1}},
		"late from the feed before a crashed one": {func(s *story) {
			s.crashAfter(6)
			s.deliverTo(NewStay(Condition{}), 6)
			s.deliver(2, 3, 4, 7, 8, 9)
			s.deliverLate(5, 6)
		}, counts{unannounced: 1}},
		"a complete term is owed what others have": {func(s *story) {
			s.term.Complete = true
			s.Stored("pub", s.event(3))
			s.deliverTo(NewStay(Condition{}), 4)
			s.deliver(2, 6, 7, 8, 9)
			s.gap("a", 3, 5)
		}, counts{missing: 3, forsaken: 2}},
		"one repeat for each crash": {func(s *story) {
			s.deliver(2, 3, 4)
			s.Resumed(s.stay)
			s.deliver(3, 4, 4, 5, 6, 7, 8, 9)
		}, counts{duplicates: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			wants := Compare(Attribute{Name: "n", Field: "n"}, Less, "10")
			s := &story{t, NewHistory(), NewStay(wants), Term{Ready: second(2), Until: second(10)}, false}
			for n := 1; n <= 10; n++ {
				s.Publishing("pub", s.event(n), second(n))
			}
			c.tell(s)
			o, faults := s.Judge(s.stay, s.term)
			if got := (counts{o.Missing, o.Silent, o.Duplicates, o.Unexpected, o.Barred, o.Forsaken, o.Unannounced}); got != c.want {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
			want := c.want.silent + c.want.duplicates + c.want.unexpected + c.want.forsaken + c.want.unannounced
			if len(faults) != want || o.Kept() != (want == 0) {
				t.Errorf("kept is %v, with the faults %q; want %d", o.Kept(), faults, want)
			}
		})
	}
}
