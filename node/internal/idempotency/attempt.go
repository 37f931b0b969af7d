package idempotency

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

const digestSize = 16

// A Position is a place in a request's events. The zero Position is their start.
type Position struct {
	count uint64
	// digest is a hash of all the events so far.
	digest [digestSize]byte
}

// Next returns the position after one more event, of which it is given all that makes it what it is.
func (p Position) Next(parts ...[]byte) Position {
	sum := sha256.Sum256(wire.AppendJoined(bytes.Clone(p.digest[:]), parts...))
	return Position{p.count + 1, [digestSize]byte(sum[:])}
}

func (p Position) String() string { return fmt.Sprintf("%d-%x", p.count, p.digest) }

// ParsePosition reads what String has written. The empty text is the start.
func ParsePosition(text string) (p Position, err error) {
	if text == "" {
		return p, nil
	}
	count, hexDigest, _ := strings.Cut(text, "-")
	digest, hexErr := hex.DecodeString(hexDigest)
	if p.count, err = strconv.ParseUint(count, 10, 63); err != nil || hexErr != nil || len(digest) != digestSize {
		return p, errkind.Invalidf("%.60q is not the position that an earlier part was answered with", text)
	}
	p.digest = [digestSize]byte(digest)
	return p, nil
}

func (p Position) has(digest []byte) bool { return bytes.Equal(p.digest[:], digest) }

// A Part is some of a request's events, one after another.
type Part struct {
	Start Position
	// Ends has the position after each event.
	Ends []Position
	// More is set if another part is to follow.
	More bool
	// Schema is the source of the one in force.
	Schema string
}

// After returns the position after the first so many events.
func (p Part) After(count int) Position {
	if count == 0 {
		return p.Start
	}
	return p.Ends[count-1]
}

// End returns the position after the last event.
func (p Part) End() Position { return p.After(len(p.Ends)) }

// An Attempt publishes one part under a key, which nobody else can use until Close. It knows events by their index in the part.
type Attempt struct {
	keys *Keys
	id   store.RequestID
	part Part
	// schema is a hash of the one in force.
	schema  []byte
	request store.Request
	// size is that of the record on disk, or 0 if there is none. unsaved is set while the request differs from that.
	size    int
	unsaved bool
}

// Begin holds a part against what has been published under a key. It gives ErrKeyReused if they are not of the same events.
func (k *Keys) Begin(ctx context.Context, key Key, part Part) (*Attempt, error) {
	schema := sha256.Sum256([]byte(part.Schema))
	a := &Attempt{keys: k, id: key.id(), part: part, schema: schema[:digestSize]}
	if err := k.lock(ctx, a.id); err != nil {
		return nil, err
	}
	err := a.load(ctx)
	// A key under which nothing was published is free for a corrected request.
	if part.Start == (Position{}) && len(a.request.Spans) == 0 {
		a.request = store.Request{Type: key.Type, Schema: a.schema, Digest: make([]byte, digestSize)}
	}
	if err == nil && a.size == 0 && len(part.Ends) > 0 {
		err = k.checkRoom(a.id, key.Scope)
	}
	if err = cmp.Or(err, a.verify()); err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// Close frees the key.
func (a *Attempt) Close() { a.keys.unlock(a.id) }

func (a *Attempt) load(ctx context.Context) error {
	saved, size, err := a.keys.cfg.Requests.Get(a.id)
	if err != nil {
		return fmt.Errorf("cannot read what was published under the idempotency key: %w; see what has arrived, and use a new key", err)
	}
	if saved == nil {
		return nil
	}
	a.request, a.size = *saved, size
	u := saved.Underway
	if u == nil {
		return nil
	}
	var published uint64
	if outcome := a.keys.outcomeOf(a.id); outcome != nil {
		if published, err = outcome(ctx); err != nil {
			return err
		}
	} else if published, err = a.keys.cfg.Logged(saved.Type, u.Span); err != nil {
		return fmt.Errorf("cannot tell what was published under the idempotency key before the node stopped: %w", err)
	}
	a.settle(published)
	return nil
}

func (a *Attempt) verify() error {
	r, end := &a.request, a.part.End()
	if a.part.Start.count > r.Count {
		return errkind.Invalidf("the node has not had the earlier parts under this idempotency key; start again with the first")
	}
	if r.Complete && end.count > r.Count || !a.part.More && end.count < r.Count {
		return a.mismatch()
	}
	for _, p := range slices.Concat([]Position{a.part.Start}, a.part.Ends) {
		at, unpublished := a.findUnpublished(p.count)
		if p.count == r.Count && !p.has(r.Digest) || unpublished && !p.has(r.Unpublished[at].Digest) {
			return a.mismatch()
		}
	}
	return nil
}

func (a *Attempt) mismatch() error {
	r := &a.request
	problem := fmt.Sprintf("the idempotency key has been used for other events, or with other readers, and has published %d; ",
		r.Count-uint64(len(r.Unpublished)))
	if !bytes.Equal(r.Schema, a.schema) {
		return errkind.With(errkind.ErrKeyReused, errors.New(problem+"the schema has changed since, and may type the same CSV "+
			"differently, so give a new key to just the records that follow those"))
	}
	return errkind.With(errkind.ErrKeyReused, errors.New(problem+"send the same again, or give other events a new key"))
}

func (a *Attempt) findUnpublished(number uint64) (at int, found bool) {
	return slices.BinarySearchFunc(a.request.Unpublished, number, func(u store.Unpublished, n uint64) int { return cmp.Compare(u.Number, n) })
}

// WasPublished reports whether an earlier try has published an event.
func (a *Attempt) WasPublished(index int) bool {
	number := a.part.Ends[index].count
	_, unpublished := a.findUnpublished(number)
	return number <= a.request.Count && !unpublished
}

// see notes the events up to an index as unpublished, if they are new.
func (a *Attempt) see(through int) {
	r := &a.request
	for _, p := range a.part.Ends[:through+1] {
		if p.count > r.Count {
			r.Count, r.Digest, a.unsaved = p.count, p.digest[:], true
			r.Unpublished = append(r.Unpublished, store.Unpublished{Number: p.count, Digest: p.digest[:]})
		}
	}
	if !a.part.More && !r.Complete && r.Count == a.part.End().count {
		r.Complete, a.unsaved = true, true
	}
}

// Announce returns once the disk says that some events are to get the numbers of a span. Any before the last of them that
// are neither among them nor published count as rejected. After an error they must not be sealed, nor the Attempt used.
func (a *Attempt) Announce(indexes []int, span store.Span, outcome Outcome) error {
	a.see(indexes[len(indexes)-1])
	if err := a.checkRejected(len(indexes)); err != nil {
		return err
	}
	u := &store.Underway{Span: span}
	for _, index := range indexes {
		u.Events = append(u.Events, a.part.Ends[index].count)
	}
	a.request.Underway = u
	if err := a.save(); err != nil {
		return err
	}
	a.keys.setOutcome(a.id, outcome)
	return nil
}

// Published says that the events which were announced last are in the log. It returns once that is on disk too, since the
// log may have dropped them by the next start.
func (a *Attempt) Published() error {
	a.settle(uint64(len(a.request.Underway.Events)))
	return a.save()
}

// settle takes the first so many of the events under way as published.
func (a *Attempt) settle(count uint64) {
	r, u := &a.request, a.request.Underway
	r.Underway, a.unsaved = nil, true
	if count == 0 {
		return
	}
	r.Unpublished = slices.DeleteFunc(r.Unpublished, func(e store.Unpublished) bool {
		_, published := slices.BinarySearch(u.Events[:count], e.Number)
		return published
	})
	u.Through = u.After + count
	if last := len(r.Spans) - 1; last >= 0 && bytes.Equal(r.Spans[last].Feed, u.Feed) {
		r.Spans[last].Through = u.Through
	} else {
		r.Spans = append(r.Spans, u.Span)
	}
}

// Finish says that each of the part's first so many events has been published or rejected, and returns once that is on disk.
func (a *Attempt) Finish(count int) error {
	a.see(count - 1)
	if err := a.checkRejected(0); err != nil {
		return err
	}
	if nothingToKeep := len(a.request.Spans) == 0 && a.size == 0 && a.request.Complete; nothingToKeep || !a.unsaved {
		return nil
	}
	return a.save()
}

func (a *Attempt) checkRejected(underway int) error {
	if limit := a.keys.cfg.Limits.Rejected; len(a.request.Unpublished)-underway > limit {
		return errkind.Invalidf("over %d events were rejected under one idempotency key, so the rest were not published; "+
			"mend the grant or the schema and try again, or leave those events out and give the rest a new key", limit)
	}
	return nil
}

// Spans returns where all that has been published under the key went. Other events may lie among them.
func (a *Attempt) Spans() []store.Span { return a.request.Spans }

func (a *Attempt) save() error {
	a.request.Used = a.keys.cfg.Tasks.Clock.Now().UTC()
	size, err := a.keys.cfg.Requests.Put(a.id, &a.request)
	if err != nil {
		return fmt.Errorf("cannot save the idempotency key: %w; try again with the same key", err)
	}
	a.keys.account(a.id, a.size, size)
	a.keys.setOutcome(a.id, nil)
	a.size, a.unsaved = size, false
	return nil
}
