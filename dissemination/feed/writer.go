package feed

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// maxWriterLocks limits the cells whose locks a Writer keeps. A cell that falls
// out gets a new lock.
const maxWriterLocks = 4096

// A Writer is the publisher's end of one feed.
type Writer struct {
	// Work may be replaced before the first event.
	Work *Work

	feed   *Feed
	space  *credentials.Space
	signer *cert.Signer
	locker *lock.Locker
	maker  *tag.Maker

	locks   memo[string, cellLock]
	wrapped memo[wrappedLock, eventKey]
	secrets memo[credentials.Credential, *tag.Secret]
	last    uint64
}

type cellLock struct {
	lock   *Lock
	cipher eventKey
}

// NewWriter starts a feed, with fresh randomness.
func NewWriter(space *credentials.Space, schemaVersion uint32, keys *wire.WriterKeys, authority *cert.Authority, signer *cert.Signer, previous Predecessor, now time.Time) (*Writer, error) {
	locker, err := lock.NewLocker(space, keys)
	if err != nil {
		return nil, fmt.Errorf("start a feed: %w", err)
	}
	maker, err := tag.NewMaker(space, keys)
	if err != nil {
		return nil, fmt.Errorf("start a feed: %w", err)
	}
	header := &wire.FeedHeader{
		Advertisement: keys.GetAdvertisement(),
		SchemaVersion: schemaVersion,
		R:             maker.R(),
		StartedNs:     now.UnixNano(),
	}
	for d := range space.Dimensions() {
		header.TagCounts = append(header.TagCounts, uint32(space.Levels(d)))
	}
	if previous.ID != (ID{}) {
		header.Previous, header.PreviousEndedNs, header.PreviousAbandoned = previous.ID[:], previous.Ended.UnixNano(), previous.Abandoned
	}
	// What every receiver would refuse is better refused here.
	f, err := verifyHeader(authority, signer.Sign(cert.FeedDomain, wire.Marshal(header)), now)
	if err != nil {
		return nil, fmt.Errorf("start a feed: %w", err)
	}
	if f.Type != space.Type.Name || f.Epoch != credentials.EpochFrom(keys.GetEpoch()) {
		return nil, fmt.Errorf("start a feed of %s: the advertisement is for another type or epoch than the keys", space.Type.Name)
	}
	return &Writer{
		Work:    new(Work),
		feed:    f,
		space:   space,
		signer:  signer,
		locker:  locker,
		maker:   maker,
		locks:   newMemo[string, cellLock](maxWriterLocks),
		wrapped: newMemo[wrappedLock, eventKey](maxWriterLocks),
		secrets: newMemo[credentials.Credential, *tag.Secret](maxTagSecrets),
	}, nil
}

// Feed returns the feed that w writes.
func (w *Writer) Feed() *Feed { return w.feed }

// Prepared holds the lock and tag secrets for one event's values.
type Prepared struct {
	cellLock
	wrap   *Wrap
	writer *Writer
	values schema.Values
	// secrets has, per dimension, one for each credential that is carried.
	secrets [][]*tag.Secret
}

// Prepare does all of an event's curve work, or finds it done. It is safe for
// concurrent use, so cold events need not wait for each other.
func (w *Writer) Prepare(values schema.Values) *Prepared {
	carried := w.space.Carried(values)
	p := &Prepared{writer: w, values: values, secrets: make([][]*tag.Secret, len(carried))}
	p.cellLock = w.locks.get(lock.Cell(w.space, carried), func() cellLock {
		w.Work.LocksMade.Add(1)
		encoded, secret := w.locker.Lock(carried)
		l := NewLock(encoded)
		return cellLock{l, newEventKey(secret, w.feed.ID, l)}
	})
	for d, path := range carried {
		p.secrets[d] = make([]*tag.Secret, len(path))
		for level, c := range path {
			p.secrets[d][level] = w.secrets.get(c, func() *tag.Secret {
				w.Work.TagSecrets.Add(1)
				return w.maker.Secret(c)
			})
		}
	}
	return p
}

// Seal encrypts an event under the feed's next number. attributes is empty if
// the payload is the JSON object that holds the values.
//
// The caller sends what [IsLarge] to SealLarge, and never numbers events from two
// goroutines at once: that could use a nonce twice.
func (w *Writer) Seal(p *Prepared, attributes, payload []byte, now time.Time) *Event {
	e, key := w.number(p, now)
	e.Ciphertext = key.seal(e.Seq, attributes, payload)
	return e
}

// number returns the feed's next event, still without a ciphertext.
func (w *Writer) number(p *Prepared, now time.Time) (*Event, eventKey) {
	if p.writer != w {
		if p.wrap != nil {
			panic("feed: an event was wrapped for another feed")
		}
		// The epoch turned since Prepare, and a lock serves one feed only.
		p = w.Prepare(p.values)
	}
	w.last++
	return &Event{Seq: w.last, Time: now.UnixNano(), Tags: w.tags(p, w.last), Lock: p.lock, Wrap: p.wrap}, p.cipher
}

func (k eventKey) seal(seq uint64, attributes, payload []byte) []byte {
	return k.Seal(nil, nonce(seq), wire.Marshal(&wire.Plaintext{Attributes: attributes, Payload: payload}), nil)
}

// tags pads each dimension with random tags and sorts it, which hides how many
// credentials a value has and which tag is of which level.
func (w *Writer) tags(p *Prepared, seq uint64) []byte {
	tags := make([]byte, 0, w.feed.tagBytes())
	for d, secrets := range p.secrets {
		for _, secret := range secrets {
			tags = secret.Append(tags, seq)
		}
		start, end := w.feed.tagOffsets[d], w.feed.tagOffsets[d+1]
		if padding := tags[len(tags):end]; len(padding) > 0 {
			must(rand.Read(padding))
		}
		tags = tags[:end]
		sortTags(tags[start:])
	}
	return tags
}

func sortTags(tags []byte) {
	sorted := make([]uint32, 0, maxTagsPerDimension)
	for t := range slices.Chunk(tags, tag.Size) {
		sorted = append(sorted, binary.BigEndian.Uint32(t))
	}
	slices.Sort(sorted)
	for i, t := range sorted {
		binary.BigEndian.PutUint32(tags[i*tag.Size:], t)
	}
}

// Sign makes a batch of the events that follow the number after, with none
// left out. The caller keeps it within MaxBatchEvents and MaxBatchBytes, and a
// large event alone; only a final batch may be empty. Sign may run beside Seal.
func (w *Writer) Sign(after uint64, events []*Event, final bool) *Batch {
	b := &Batch{After: after, Count: len(events), Final: final, Events: slices.Clone(events)}
	for i, e := range events {
		if b.index(e) != i {
			panic(fmt.Sprintf("feed: event %d at place %d of the batch after %d", e.Seq, i, after))
		}
	}
	b.hash(w.feed, nil)
	b.signature = w.signer.Sign(cert.BatchDomain, b.signedBytes(w.feed)).GetSignature()
	return b
}
