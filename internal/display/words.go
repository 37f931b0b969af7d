package display

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Plural writes a count with its noun, as in "1 event" and "2 events".
func Plural[N int | uint64](count N, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// LocalTime writes a time in this machine's zone, and the zero time as "never".
func LocalTime(t time.Time) string {
	if t.IsZero() {
		return "never"
	}
	return t.Local().Format(time.DateTime + " MST")
}

// Seconds writes a duration. It rounds up, so that only nothing at all is shown as 0s.
func Seconds(seconds float64) string {
	d := (time.Duration(seconds*float64(time.Second)) + time.Second - 1).Truncate(time.Second)
	const day = 24 * time.Hour
	if d >= day {
		return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
	}
	return d.String()
}

// Subscription names one by its type and filter, as a grant is written.
func Subscription(typ, filter string) string {
	if filter == "" {
		return typ
	}
	return typ + ": " + filter
}

// Few lists the first of some names.
func Few(names []string) string {
	const shown = 5
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
