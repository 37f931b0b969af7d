// Package drops names and counts every reason for discarding a message.
package drops

import (
	"errors"
	"iter"
	"sync/atomic"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Reason is why something was discarded.
type Reason int

// The reasons, as docs/http.md lists them.
const (
	Malformed Reason = iota
	Oversized
	Forged
	Replayed
	Expired
	NotMember
	NotPermitted
	RateLimited
	OverLimit
	Stray
	Unreachable
	Unopenable
	OutsideAdvertisement
	reasons
)

var names = [reasons]string{
	Malformed:            "malformed",
	Oversized:            "oversized",
	Forged:               "forged",
	Replayed:             "replayed",
	Expired:              "expired",
	NotMember:            "not_member",
	NotPermitted:         "not_permitted",
	RateLimited:          "rate_limited",
	OverLimit:            "over_limit",
	Stray:                "stray",
	Unreachable:          "unreachable",
	Unopenable:           "unopenable",
	OutsideAdvertisement: "outside_advertisement",
}

// Error lets a check wrap its reason in the error that it returns.
func (r Reason) Error() string { return names[r] }

// Of returns the reason in err, if err blames a message.
func Of(err error) (reason Reason, ok bool) {
	switch {
	case errors.Is(err, wire.ErrOversized):
		return Oversized, true
	case errors.Is(err, wire.ErrMalformed):
		return Malformed, true
	}
	ok = errors.As(err, &reason)
	return reason, ok
}

// A Counter is safe for concurrent use. The zero value is ready.
type Counter struct{ counts [reasons]atomic.Uint64 }

// Add counts one drop.
func (c *Counter) Add(r Reason) { c.counts[r].Add(1) }

// AddError counts err if it blames a message, and reports whether it did.
func (c *Counter) AddError(err error) bool {
	reason, ok := Of(err)
	if ok {
		c.Add(reason)
	}
	return ok
}

// All yields every reason's name and count.
func (c *Counter) All() iter.Seq2[string, uint64] {
	return func(yield func(string, uint64) bool) {
		for reason, name := range names {
			if !yield(name, c.counts[reason].Load()) {
				return
			}
		}
	}
}

// Snapshot returns the counts that are not zero, by name.
func (c *Counter) Snapshot() map[string]uint64 {
	snapshot := map[string]uint64{}
	for reason, name := range names {
		if n := c.counts[reason].Load(); n > 0 {
			snapshot[name] = n
		}
	}
	return snapshot
}
