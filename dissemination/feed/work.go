package feed

import "sync/atomic"

// Work counts what cold events have cost on the curve.
type Work struct {
	LocksMade, LocksOpened atomic.Uint64
	// TagSecrets counts the secrets worked out, each of which takes a pairing.
	TagSecrets atomic.Uint64
}
