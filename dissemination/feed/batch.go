package feed

import (
	"encoding/binary"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// MaxBatchEvents limits the events under one signature.
	MaxBatchEvents = 256
	// MaxBatchBytes limits [Batch.Size] and the batch's wraps together. A batch holds only the
	// manifest of a large event, so that event's pieces do not count.
	MaxBatchBytes = 1 << 20
	// batchOverhead is what a batch takes in a frame beside its events and its proof.
	batchOverhead = 128
)

// A Batch is any subset of the events under one signature. It is immutable.
type Batch struct {
	// The signature covers the numbers (After, After+Count], and Final.
	After uint64
	// Count is zero only if Final is set.
	Count int
	// Final says that the feed ends with this batch.
	Final bool
	// Events are those present, in ascending order.
	Events []*Event

	tree tree
	// size is that of the events and their locks.
	size      int
	signature []byte
}

// Last returns the highest number that the batch covers.
func (b *Batch) Last() uint64 { return b.After + uint64(b.Count) }

// Size is the most bytes that the batch takes in a frame, but for its wraps; see
// [Wraps]. No subset is larger.
func (b *Batch) Size() int { return batchOverhead + b.tree.proofSize() + b.size }

// sizeOf returns the bytes that events take in a frame, counting each lock once.
func sizeOf(events []*Event) (size int) {
	// counted is a hash set with open addressing, which needs no allocation. It is never more
	// than half full.
	var counted [2 * MaxBatchEvents]*Lock
	for _, e := range events {
		size += e.sizeWithoutLock()
		at := int(binary.BigEndian.Uint16(e.Lock.Hash[:])) % len(counted)
		for counted[at] != nil && counted[at].Hash != e.Lock.Hash {
			at = (at + 1) % len(counted)
		}
		if counted[at] == nil {
			counted[at], size = e.Lock, size+e.Lock.size()
		}
	}
	return size
}

// Subset returns the batch with only the events that include accepts, or b itself
// if that is all of them. It calls include once per event, in order.
func (b *Batch) Subset(include func(*Event) bool) *Batch {
	places, indexes := make([]uint16, 0, MaxBatchEvents), make([]uint16, 0, MaxBatchEvents)
	for place, e := range b.Events {
		if include(e) {
			places, indexes = append(places, uint16(place)), append(indexes, uint16(b.index(e)))
		}
	}
	if len(places) == len(b.Events) {
		return b
	}
	subset := *b
	subset.Events = slices.Grow([]*Event(nil), len(places))
	for _, place := range places {
		subset.Events = append(subset.Events, b.Events[place])
	}
	subset.tree, subset.size = b.tree.prune(indexes), sizeOf(subset.Events)
	return &subset
}

// Head returns the batch without its events. Its signature still proves how far the feed has
// come.
func (b *Batch) Head() *Batch {
	if len(b.Events) == 0 {
		return b
	}
	head := *b
	head.Events, head.tree, head.size = nil, tree{{to: uint16(b.Count), pruned: true, hash: b.tree.root()}}, 0
	return &head
}

func (b *Batch) index(e *Event) int { return int(e.Seq - b.After - 1) }

// hash builds the tree, and reports whether events and proof fit together.
func (b *Batch) hash(f *Feed, proof []byte) (ok bool) {
	leaves := make([]leaf, len(b.Events))
	buf := make([]byte, 0, 1024)
	for i, e := range b.Events {
		leaves[i].index = b.index(e)
		leaves[i].hash, buf = e.leaf(f, buf)
	}
	b.tree, ok = buildTree(b.Count, leaves, proof)
	return ok
}

// signedBytes returns what the publisher signs, which is the same for every subset of a batch.
func (b *Batch) signedBytes(f *Feed) []byte {
	span := binary.BigEndian.AppendUint64(make([]byte, 0, 12), b.After)
	span = binary.BigEndian.AppendUint32(span, uint32(b.Count))
	final := []byte{0}
	if b.Final {
		final[0] = 1
	}
	root := b.tree.root()
	return wire.Join(f.ID[:], span, final, root[:])
}
