package feed

import (
	"fmt"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Writer is the publisher's end of one feed.
type Writer struct {
	feed     *Feed
	material *KeyMaterial
	signer   *cert.Signer
	wrapped  memo[wrappedLock, eventKey]

	last  uint64
	nonce nonce
}

// NewWriter starts a feed, with fresh randomness.
func NewWriter(
	space *credentials.Space, schemaVersion uint32, keys *wire.WriterKeys, authority *cert.Authority,
	signer *cert.Signer, previous Predecessor, now time.Time,
) (*Writer, error) {
	material, err := NewKeyMaterial(space, keys, nil, new(Work))
	if err != nil {
		return nil, err
	}
	return material.Start(schemaVersion, authority, signer, previous, now)
}

// Start starts the feed that the material is for. It may be called only once.
func (s *KeyMaterial) Start(
	schemaVersion uint32, authority *cert.Authority, signer *cert.Signer, previous Predecessor, now time.Time,
) (*Writer, error) {
	if s.taken.Swap(true) {
		panic("feed: key material was used for a second feed")
	}
	space, keys := s.space, s.keys
	header := &wire.FeedHeader{
		Advertisement: keys.GetAdvertisement(),
		SchemaVersion: schemaVersion,
		R:             s.maker.R(),
		StartedNs:     now.UnixNano(),
		Number:        previous.Number + 1,
	}
	for d := range space.Dimensions() {
		header.TagCounts = append(header.TagCounts, uint32(space.Levels(d)))
	}
	if previous.ID != (ID{}) {
		header.Previous = previous.ID[:]
		header.PreviousEndedNs, header.PreviousAbandoned = previous.Ended.UnixNano(), previous.Abandoned
	}
	if !previous.Started.IsZero() {
		header.PreviousStartedNs, header.PreviousLast = previous.Started.UnixNano(), previous.Last
	}
	// The header is verified as a receiver would, so that the publisher learns of a bad one at
	// once.
	f, err := verifyHeader(authority, signer.Sign(cert.FeedDomain, wire.Marshal(header)), now)
	if err != nil {
		return nil, fmt.Errorf("start a feed: %w", err)
	}
	if f.Type != space.Type.Name || f.Epoch != credentials.EpochFrom(keys.GetEpoch()) {
		return nil, fmt.Errorf("start a feed of %s: the advertisement is for another type or epoch than the keys",
			space.Type.Name)
	}
	return &Writer{feed: f, material: s, signer: signer, wrapped: newMemo[wrappedLock, eventKey](maxWriterLocks)}, nil
}

// Feed returns the feed that w writes.
func (w *Writer) Feed() *Feed { return w.feed }

// Prepared holds the lock and tag secrets for one event's values.
type Prepared struct {
	lock   *Lock
	cipher eventKey
	wrap   *Wrap
	writer *Writer
	values schema.Values
	// secrets has, per dimension, one for each credential that is carried.
	secrets [][]*tag.Secret
}

// Prepare does all of an event's curve work, or finds it done. It is safe for
// concurrent use, so cold events need not wait for each other.
func (w *Writer) Prepare(values schema.Values) *Prepared {
	c, secrets := w.material.get(values)
	c.events.Add(1)
	c.keyed.Do(func() { c.key = newEventKey(c.secret, w.feed.ID, c.lock) })
	return &Prepared{lock: c.lock, cipher: c.key, writer: w, values: values, secrets: secrets}
}

// Seal encrypts an event under the feed's next number. attributes is empty if
// the payload is the JSON object that holds the values.
//
// An event for which [IsLarge] is true must go to Reserve instead. The caller must never call
// Seal or Reserve from two goroutines at once, as that could use a nonce twice.
func (w *Writer) Seal(p *Prepared, attributes, payload []byte, now time.Time) *Event {
	// The tags and the ciphertext share an allocation.
	buf := make([]byte, w.feed.tagBytes(), w.feed.tagBytes()+sealedSize(attributes, payload))
	e, key := w.number(p, slices.Clip(buf), now)
	e.Ciphertext = key.seal(buf[len(buf):], w.nonce.of(e.Seq), attributes, payload)
	return e
}

// number returns the feed's next event, still without a ciphertext.
func (w *Writer) number(p *Prepared, tags []byte, now time.Time) (*Event, eventKey) {
	if p.writer != w {
		if p.wrap != nil {
			panic("feed: an event was wrapped for another feed")
		}
		// A new feed has started since Prepare, and a lock serves one feed only.
		p = w.Prepare(p.values)
	}
	w.last++
	for d, secrets := range p.secrets {
		tag.Fill(tags[w.feed.tagOffsets[d]:w.feed.tagOffsets[d+1]], secrets, w.last)
	}
	return &Event{Seq: w.last, Time: now.UnixNano(), Tags: tags, Lock: p.lock, Wrap: p.wrap}, p.cipher
}

// Sign makes a batch of the events that follow the number after, with none
// left out. The caller keeps it within MaxBatchEvents and MaxBatchBytes, and a
// large event alone; only a final batch may be empty. Sign may run beside Seal.
func (w *Writer) Sign(after uint64, events []*Event, final bool) *Batch {
	b := &Batch{After: after, Count: len(events), Final: final, Events: slices.Clone(events), size: sizeOf(events)}
	for i, e := range events {
		if b.index(e) != i {
			panic(fmt.Sprintf("feed: event %d at place %d of the batch after %d", e.Seq, i, after))
		}
	}
	b.hash(w.feed, nil)
	b.signature = w.signer.Sign(cert.BatchDomain, b.signedBytes(w.feed)).GetSignature()
	return b
}
