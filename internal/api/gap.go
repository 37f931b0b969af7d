package api

import (
	"fmt"
	"time"
)

// DescribeGap says in words what is missing, and whether it may still come.
func (e Envelope) DescribeGap() string {
	kind := "gap"
	if e.Possible && e.Feeds == 0 {
		kind = "possible gap"
	}
	text := fmt.Sprintf("%s in %s: %s", kind, e.Type, e.describeMissing())
	switch {
	case e.Open:
		return text + "; the gap is open: a relay or the publisher has not answered, so the events may still come, marked late"
	case !e.Possible && !e.Late:
		return text + ", which no reachable peer can supply"
	}
	return text
}

func (e Envelope) describeMissing() string {
	source := fmt.Sprintf("%s's feed %s", e.Publisher, e.Feed)
	switch {
	case e.Late:
		return fmt.Sprintf("number %d of %s came too late to be in order, and was left out", e.First, source)
	case !e.Possible:
		return fmt.Sprintf("matching events may be missing from %s, numbers %d to %d", source, e.First, e.Last)
	case e.Unlisted:
		return fmt.Sprintf("%s was sealed before its publisher had heard of this member's grant, "+
			"or under a schema or master key that a restore has lost, so matching events from number %d on may be unreadable", source, e.First)
	case e.Feed != "":
		return fmt.Sprintf("nobody knows where %s ended or what followed it, so events from number %d on may be missing",
			source, max(e.First, 1))
	case e.Publisher == "":
		return "it is not known who published" + e.describeSpan() + ", so whole feeds may be missing"
	case e.Feeds == 0:
		return fmt.Sprintf("whole feeds that %s published%s may be missing", e.Publisher, e.describeSpan())
	case e.Feeds == 1:
		return fmt.Sprintf("a whole feed that %s published%s is missing", e.Publisher, e.describeSpan())
	}
	return fmt.Sprintf("%d whole feeds that %s published%s are missing", e.Feeds, e.Publisher, e.describeSpan())
}

// describeSpan starts with a space. It rounds outwards, so that the times can be given as since and until.
func (e Envelope) describeSpan() string {
	from := e.From.UTC().Format(time.RFC3339)
	until := e.Until.Add(time.Second - 1).UTC().Format(time.RFC3339)
	switch {
	case e.Until.IsZero():
		return " in some of the time asked for"
	case e.From.IsZero():
		return " before " + until
	}
	return " between " + from + " and " + until
}
