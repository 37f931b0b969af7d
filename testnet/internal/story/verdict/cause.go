package verdict

import (
	"slices"
	"time"
)

// patience is how long a subscription asks for events before it reports a gap.
const patience = 20 * time.Second

// A Cause is a circumstance of a loss that is known to bring one about.
type Cause string

// The causes. All but the last two are ways in which a feed's record goes missing.
const (
	// CrowdedOut says that the publisher went on to open as many feeds as the directory holds.
	CrowdedOut Cause = "later feeds crowded out its record"
	// Unrecorded says that only a member that stood in for the key server may have had the record.
	Unrecorded Cause = "the key server was away when it was published"
	// Rebuilt says that the key server was later restored into an empty folder.
	Rebuilt Cause = "the key server was rebuilt from a backup"
	// Promoted says that a replica later took the key server's place.
	Promoted Cause = "a replica was promoted"
	// RelayAway says that a relay did not serve while the subscriber asked for the event.
	RelayAway Cause = "a relay was away when it was asked for"
	// SubscriberAway says that the subscriber was itself cut off or asleep while it asked.
	SubscriberAway Cause = "the subscriber was cut off while it asked"
)

// causesOfSilence returns the ways in which the record of an event's feed may have gone by a time.
func (h *History) causesOfSilence(e *Event, by time.Time) []Cause {
	between := func(times []time.Time) int {
		return len(slices.DeleteFunc(slices.Clone(times), func(t time.Time) bool { return !t.After(e.At) || t.After(by) }))
	}
	return those(map[Cause]bool{
		CrowdedOut: between(h.Feeds[e.Publisher]) >= h.FeedsPerMember,
		Unrecorded: h.out(KeyServer, e.At, e.At),
		Rebuilt:    between(h.Rebuilds) > 0,
		Promoted:   between(h.Promotions) > 0,
	})
}

// causesOfGap tells two kinds of gap apart. One that names no feed shows that the
// subscriber lacked the record. One that does shows that nobody supplied the events.
func (h *History) causesOfGap(s *Subscriber, e *Event, g Gap) []Cause {
	if g.Feed == "" {
		return h.causesOfSilence(e, g.At)
	}
	asked := g.At.Add(-patience)
	return those(map[Cause]bool{
		RelayAway:      h.out(Relay, asked, g.At),
		SubscriberAway: h.out(s.Name, asked, g.At),
	})
}

func those(fits map[Cause]bool) (causes []Cause) {
	for cause, fit := range fits {
		if fit {
			causes = append(causes, cause)
		}
	}
	slices.Sort(causes)
	return causes
}
