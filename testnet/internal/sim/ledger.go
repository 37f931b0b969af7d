package sim

import (
	"fmt"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/peer"
)

// A ledger records who sent and got each event.
type ledger struct {
	entries map[uint64]*published
	order   []*published
	// problems are the broken rules, in words.
	problems []string
	gaps     int
}

type published struct {
	event
	seq uint64
	// owed has the members that were ready for it, and whether it has come.
	owed map[*member]bool
	// excused has those that were told of a gap around it.
	excused map[*member]bool
	copies  map[*member]int
	// calm is set if the network had settled, so that not even a gap will do.
	calm bool
}

func (l *ledger) fault(format string, args ...any) {
	l.problems = append(l.problems, fmt.Sprintf(format, args...))
}

func (l *ledger) countCopies(from *member, m feed.Message) {
	for _, b := range m.Batches {
		for _, e := range b.Events {
			l.entries[e.Seq].copies[from]++
		}
	}
}

func (l *ledger) note(m *member, notice peer.Notice) {
	if gap := notice.Gap; gap != nil {
		l.gaps++
		for _, p := range l.order {
			if gap.First <= p.seq && p.seq <= gap.Last {
				p.excused[m] = true
			}
		}
	}
	for _, e := range notice.Events {
		p := l.entries[e.Seq]
		if !m.want.matches(p.event) || p.owed[m] {
			l.fault("member %d wants %q, and got event %d %+v unasked or twice", m.index, m.want.filter(), e.Seq, p.event)
		}
		p.owed[m] = true
	}
}

// missing describes the events that are still owed.
func (l *ledger) missing(members []*member) (problems []string) {
	for _, p := range l.order {
		for _, m := range members {
			if came, owed := p.owed[m]; owed && !came && m.subscribed && !m.dead && (p.calm || !p.excused[m]) {
				problems = append(problems, fmt.Sprintf("member %d never got event %d (told of a gap: %t)", m.index, p.seq, p.excused[m]))
			}
		}
	}
	return problems
}

// copies returns the most copies of one event that the publisher sent, and that
// any other member but a relay did.
func (l *ledger) copies(publisher *member) (byPublisher, byBusiest int) {
	for _, p := range slices.DeleteFunc(slices.Clone(l.order), func(p *published) bool { return !p.calm }) {
		for m, copies := range p.copies {
			if m == publisher {
				byPublisher = max(byPublisher, copies)
			} else if !m.statement.Relay {
				byBusiest = max(byBusiest, copies)
			}
		}
	}
	return byPublisher, byBusiest
}
