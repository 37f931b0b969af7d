package group

import (
	"cmp"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
)

// Settings are one worker's. They apply to the tries that it is given.
type Settings struct {
	AckWait    time.Duration
	MaxDeliver int
	// MaxUnacked is how many jobs the worker may hold, or 0 for as many as it asks for.
	MaxUnacked int
	// Exclusive keeps other workers out, and has later events wait for a retry.
	Exclusive bool
}

// The defaults and bounds of Settings.
const (
	defaultAckWait    = 30 * time.Second
	defaultMaxDeliver = 5

	minAckWait, maxAckWait = 50 * time.Millisecond, 24 * time.Hour
	mostTries              = 10_000
)

// Complete fills in the defaults, and refuses settings that are out of bounds.
func (s *Settings) Complete() error {
	s.AckWait, s.MaxDeliver = cmp.Or(s.AckWait, defaultAckWait), cmp.Or(s.MaxDeliver, defaultMaxDeliver)
	switch {
	case s.AckWait < minAckWait || s.AckWait > maxAckWait:
		return errkind.Invalidf("an ack wait is from %s to 24h, not %s", minAckWait, s.AckWait)
	case s.MaxDeliver < 1 || s.MaxDeliver > mostTries:
		return errkind.Invalidf("an event can be delivered from 1 to %d times, not %d", mostTries, s.MaxDeliver)
	case s.MaxUnacked < 0 || s.MaxUnacked > DefaultLimits.Unfinished:
		return errkind.Invalidf("a worker can hold from 1 to %d unacknowledged events, not %d", DefaultLimits.Unfinished, s.MaxUnacked)
	}
	return nil
}
