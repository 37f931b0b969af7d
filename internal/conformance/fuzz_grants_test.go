package conformance

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// In a lock that parses, a search finds just the hints that are there, and no secret comes out but a publisher's.
func FuzzLock(f *testing.F) {
	n := newNetwork(f)
	var genuine []any
	for _, v := range n.vectors(f) {
		if v.Format == "lock_by_grant" {
			f.Add([]byte(v.Bytes))
			genuine = append(genuine, v.Values["secret"])
		}
	}
	recipient := n.recipient(seatOf(n.upgradedKeys))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		l, err := lock.Parse(encoded)
		if err != nil {
			if !errors.Is(err, drops.Malformed) {
				t.Fatalf("refused with %v", err)
			}
			return
		}
		for entry := 0; lock.Size(entry) < len(encoded); entry++ {
			if got, found := l.Find(fixedHint(encoded[lock.Size(entry):])); !found || got != entry {
				t.Fatalf("the hint of entry %d is found at %d: %t", entry, got, found)
			}
			if secret, err := l.Open(exampleFeed, entry, recipient.Secret); err == nil &&
				!slices.Contains(genuine, plain(values{"secret": blob(secret)})["secret"]) {
				t.Fatalf("it gave the secret %x", secret)
			}
		}
		if entry, found := l.Find(fixedHint{}); found && !bytes.HasPrefix(encoded[lock.Size(entry):], make([]byte, len(fixedHint{}))) {
			t.Fatalf("entry %d has a hint that it lacks", entry)
		}
	})
}

type fixedHint tag.Hint

func (h fixedHint) Hint(uint64) tag.Hint { return tag.Hint(h) }

// Under any list that a publisher takes, an event has each identity once, and no more of them than its lock has entries.
func FuzzPatternList(f *testing.F) {
	n := newNetwork(f)
	for _, v := range n.vectors(f) {
		if signed := new(wire.Signed); v.Format == "patterns" && wire.Unmarshal(v.Bytes, signed) == nil {
			f.Add(signed.GetBody(), []byte(strongQuake))
			f.Add(signed.GetBody(), []byte(otherQuake))
		}
	}
	f.Fuzz(func(t *testing.T, encoded, event []byte) {
		var list wire.PatternList
		values, err := n.space.Type.ReadEvent(event)
		if err != nil || wire.Unmarshal(encoded, &list) != nil {
			return
		}
		bounded(t, len(encoded), func() { _, err = feed.NewList(n.space, &list) })
		if err != nil {
			return
		}
		index, readers := must(credentials.NewIndex(n.space, list.GetPatterns())), map[credentials.Credential]bool{}
		for name := range credentials.Names(string(index.AppendMatches(nil, values, n.space.Carried(values)))) {
			reader := index.Reader(name)
			if readers[reader] {
				t.Fatalf("the event has the identity %v twice", reader)
			}
			readers[reader] = true
		}
		if entries := lock.Entries(len(readers), index.Patterns()); entries < len(readers) || lock.Size(entries) > lock.MaxSize {
			t.Fatalf("%d identities get %d entries", len(readers), entries)
		}
	})
}
