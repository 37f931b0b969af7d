package feed

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// AppendStored appends a batch as bytes for the disk, with only the hash of each lock and
// wrap. Many batches share those, so the caller stores what [Batch.Shared] yields separately,
// once. A large event's Body is stored separately too. [Verifier.Unmarshal] reads the bytes
// back.
func (b *Batch) AppendStored(dst []byte) []byte {
	events := eventArenas.Get().(*eventArena)
	defer events.release()
	byHash := func(hash *digest, _ []byte) (uint32, []byte) { return 0, hash[:] }
	return must(proto.MarshalOptions{}.MarshalAppend(dst, b.encode(events, byHash, byHash)))
}

// Shared yields the hash and bytes of each event's lock and wrap, with repeats.
func (b *Batch) Shared(yield func(hash [32]byte, content []byte) bool) {
	for _, e := range b.Events {
		if !yield(e.Lock.Hash, e.Lock.Bytes) || (e.Wrap != nil && !yield(e.Wrap.Hash, e.Wrap.Bytes)) {
			return
		}
	}
}

// A SharedCache caches the locks and wraps that stored batches refer to by hash.
type SharedCache struct {
	load  func(hash [32]byte) []byte
	locks map[digest]*Lock
	wraps map[digest]*Wrap
}

// NewSharedCache returns an empty SharedCache, which calls load for what it lacks. load returns nil if
// nothing is stored under a hash.
func NewSharedCache(load func(hash [32]byte) []byte) *SharedCache {
	return &SharedCache{load: load, locks: map[digest]*Lock{}, wraps: map[digest]*Wrap{}}
}

func (s *SharedCache) lock(e *wire.Event) (*Lock, error) {
	return loadShared(s, s.locks, e.GetLock(), func(b []byte) (*Lock, error) { return NewLock(b), nil })
}

func (s *SharedCache) wrap(e *wire.Event) (*Wrap, error) {
	if e.GetWrapSlot() == 0 {
		return nil, nil
	}
	return loadShared(s, s.wraps, e.GetWrap(), parseWrap)
}

func loadShared[T any](s *SharedCache, kept map[digest]*T, hash []byte, parse func([]byte) (*T, error)) (_ *T, err error) {
	if len(hash) != len(digest{}) {
		return nil, fmt.Errorf("%w: a stored batch has a hash of %d bytes", drops.Malformed, len(hash))
	}
	key := digest(hash)
	if kept[key] == nil {
		stored := s.load(key)
		if stored == nil {
			return nil, fmt.Errorf("%w: a lock or wrap of a stored batch is missing", drops.Malformed)
		}
		kept[key], err = parse(stored)
	}
	return kept[key], err
}

// Unmarshal reads what [Batch.AppendStored] wrote, and checks it against the publisher's
// signature as if it came from the network. The result shares no memory with stored. Errors
// wrap a [drops.Reason].
//
// Get f from [Verifier.Feed] with the stored Header and a zero time.
func (v *Verifier) Unmarshal(f *Feed, stored []byte, shared *SharedCache) (*Batch, error) {
	var encoded wire.Batch
	if err := wire.Unmarshal(stored, &encoded); err != nil {
		return nil, fmt.Errorf("%w: stored batch: %w", drops.Malformed, err)
	}
	return v.batch(f, &encoded, shared)
}
