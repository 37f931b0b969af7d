package report

// A Diagnosis says why events do or do not arrive.
type Diagnosis struct {
	// OK is set unless a check failed.
	OK bool `json:"ok"`
	// Problem is the first check that failed, or else the first warning.
	Problem *Check `json:"problem,omitempty"`
	// Checks are in the order in which one depends on another. Those that an
	// earlier failure made pointless are left out.
	Checks []Check `json:"checks"`
	// Events is set if a type was named and a subscription to it could be watched.
	Events *EventCounts `json:"events,omitempty"`
}

// A Check is one finding.
type Check struct {
	// Name is node, key server, clock, keys, filter, reachability, parents,
	// publishers, subscribers, log or events.
	Name string `json:"name"`
	// Result is ok, warning or failed.
	Result string `json:"result"`
	Detail string `json:"detail"`
	Cure   string `json:"cure,omitempty"`
	// Code is denied, invalid or gaps, where the exit status depends on it.
	Code string `json:"code,omitempty"`
}

// The results of a Check.
const (
	CheckOK      = "ok"
	CheckWarning = "warning"
	CheckFailed  = "failed"
)

// EventCounts say what became of the events that reached a subscription.
type EventCounts struct {
	// Received counts sealed events. Those not Opened were outside the filter's
	// cells, were withheld, or still wait for the subscriber.
	Received uint64 `json:"received"`
	Opened   uint64 `json:"opened"`
	// FilteredOut counts the opened events that failed the exact filter.
	FilteredOut uint64 `json:"filtered_out"`
	// Withheld counts the events that were meant for other readers.
	Withheld  uint64 `json:"withheld"`
	Delivered uint64 `json:"delivered"`
	// Late counts those of the delivered events that came after later ones.
	Late uint64 `json:"late"`
	Gaps uint64 `json:"gaps"`
}

// Add adds more to c.
func (c *EventCounts) Add(more EventCounts) {
	c.Received += more.Received
	c.Opened += more.Opened
	c.FilteredOut += more.FilteredOut
	c.Withheld += more.Withheld
	c.Delivered += more.Delivered
	c.Late += more.Late
	c.Gaps += more.Gaps
}
