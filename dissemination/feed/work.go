package feed

import "sync/atomic"

// Work counts the locks that a node has made and opened, and its pairings.
type Work struct {
	LocksMade, LocksOpened atomic.Uint64
	// These count the secrets worked out for tokens and for reader identities, each of which takes a pairing.
	TagSecrets, ReaderSecrets atomic.Uint64
}
