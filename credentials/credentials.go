// Package credentials turns events, filters and grants into credentials: the
// nested sets of values that keys, tags and seats are issued for.
//
// A [Space] holds the credentials of one event type. [Space.Carried] lists
// those of an event, and [Space.Plan] those that a subscription gets under its
// grants. A [List] has the patterns that a type's grants need, and by its
// [Index] a publisher finds the reader identities that an event must be locked
// to. The packages below this one do the cryptography.
package credentials

import (
	"cmp"
	"encoding/hex"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Network is named by the SHA-256 of its first authority's Ed25519 public key.
type Network [32]byte

func (n Network) String() string { return hex.EncodeToString(n[:]) }

const (
	// Skew is how far the clocks of two members may differ.
	Skew = 5 * time.Second
	// Grace is how long a certificate outlasts its epoch.
	Grace = time.Minute
)

// An Epoch is the life of one set of secrets: a slot of time, and a generation
// that rises when secrets are replaced early.
type Epoch struct {
	Slot       uint64
	Generation uint32
}

// EpochFrom decodes an epoch. Nil gives the zero Epoch.
func EpochFrom(e *wire.Epoch) Epoch { return Epoch{Slot: e.GetSlot(), Generation: e.GetGeneration()} }

// Wire encodes the epoch.
func (e Epoch) Wire() *wire.Epoch { return &wire.Epoch{Slot: e.Slot, Generation: e.Generation} }

// Before reports whether e comes first in the order of Compare.
func (e Epoch) Before(other Epoch) bool { return e.Compare(other) < 0 }

// Compare orders epochs as they were in force: by generation, then by slot.
func (e Epoch) Compare(other Epoch) int {
	return cmp.Or(cmp.Compare(e.Generation, other.Generation), cmp.Compare(e.Slot, other.Slot))
}

// A Calendar cuts the time since 1970 into slots of one length.
type Calendar struct{ Length time.Duration }

// Slot returns the slot that holds t.
func (c Calendar) Slot(t time.Time) uint64 { return uint64(max(t.UnixNano(), 0) / int64(c.Length)) }

// Start returns the first instant of a slot.
func (c Calendar) Start(slot uint64) time.Time { return time.Unix(0, int64(slot)*int64(c.Length)) }

// End returns the first instant after a slot.
func (c Calendar) End(slot uint64) time.Time { return c.Start(slot + 1) }

// A Credential is a set of values in one dimension of a Space.
type Credential struct {
	Dimension int
	// Path leads down from ε, the empty path, which holds every value and the
	// missing one too. A path is bytes, not text: show it with Space.Label.
	Path string
}

// Contains reports whether other is c or lies within it.
func (c Credential) Contains(other Credential) bool {
	return c.Dimension == other.Dimension && strings.HasPrefix(other.Path, c.Path)
}

// Overlaps reports whether one of the two contains the other.
func (c Credential) Overlaps(other Credential) bool { return c.Contains(other) || other.Contains(c) }

// Compare orders credentials by dimension, and then by path.
func (c Credential) Compare(other Credential) int {
	return cmp.Or(cmp.Compare(c.Dimension, other.Dimension), cmp.Compare(c.Path, other.Path))
}
