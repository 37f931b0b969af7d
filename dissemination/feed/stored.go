package feed

import (
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Marshal returns a batch as bytes for the disk, with only the hash of each
// lock. Many batches share a lock, so the caller stores the Bytes of each
// event's Lock apart, once, under its Hash. A large event's Body is stored apart
// too. [Verifier.Unmarshal] is the way back.
func (b *Batch) Marshal() []byte {
	return wire.Marshal(b.encode(func(l *Lock) (uint32, []byte) { return 0, l.Hash[:] }))
}

// Unmarshal reads what [Batch.Marshal] returned, and checks it against the
// publisher's signature as if it came from the network. It keeps none of
// stored's memory. Errors wrap a [drops.Reason].
//
// Get f from [Verifier.Feed] with the stored Header and a zero time. locks
// returns [NewLock] of the bytes stored under a hash, or nil if there are none;
// batches share the locks that it caches.
func (v *Verifier) Unmarshal(f *Feed, stored []byte, locks func(hash [32]byte) *Lock) (*Batch, error) {
	var encoded wire.Batch
	if err := wire.Unmarshal(stored, &encoded); err != nil {
		return nil, fmt.Errorf("%w: stored batch: %w", drops.Malformed, err)
	}
	return v.batch(f, &encoded, func(e *wire.Event) (*Lock, error) {
		if hash := e.GetLock(); len(hash) == len(digest{}) {
			if l := locks(digest(hash)); l != nil {
				return l, nil
			}
		}
		return nil, fmt.Errorf("%w: a lock of the stored batch after %d is missing", drops.Malformed, encoded.GetAfter())
	})
}
