package input

import "time"

// ParseDate reads a day, which stands for its start, or a time. Either is in UTC unless it says otherwise. It reports
// whether the text is one, and never returns the zero time, which would mean "never".
func ParseDate(text string) (time.Time, bool) {
	for _, layout := range []string{time.RFC3339, time.DateOnly, time.DateTime, "2006-01-02T15:04:05", "2006-01-02T15:04", "2006-01-02 15:04"} {
		if at, err := time.Parse(layout, text); err == nil && !at.IsZero() {
			return at, true
		}
	}
	return time.Time{}, false
}
