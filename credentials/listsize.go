package credentials

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Limits of one type's list.
const (
	// MaxLockEntries bounds the identities that one event can fall under, so that a lock always fits in a frame.
	MaxLockEntries = 4096
	// maxBlankPatterns bounds the pairings that one event can cost its publisher.
	maxBlankPatterns = 16
	maxPatterns      = 1 << 16
	maxListBytes     = 8 << 20
	// maxListKeys bounds the size of a publisher's index of the operands that stay as written.
	maxListKeys = 1 << 18
)

// A listSize measures a list against the limits.
type listSize struct {
	patterns, withBlanks, bytes, keys int
	// overlap is the most identities that one event could fall under. Patterns that have the same kind of key, and no key
	// in common, exclude each other. Any others are taken to overlap.
	overlap int
	// byKey counts the patterns with each key, and fullest has the highest such count for each kind of key.
	byKey   map[[2]string]int
	fullest map[string]int
}

func sizeOfList(patterns []*wire.Pattern) *listSize {
	size := &listSize{overlap: 1, byKey: map[[2]string]int{}, fullest: map[string]int{}}
	for _, p := range patterns {
		size.add(p)
	}
	return size
}

func (size *listSize) add(p *wire.Pattern) {
	const framing = 4
	size.patterns++
	size.bytes += proto.Size(p) + framing
	if hasBlanks(p) {
		size.withBlanks++
	}
	k := keysOf(p)
	size.keys += len(k.keys)
	for _, key := range k.keys {
		size.byKey[[2]string{k.kind, key}]++
		if size.byKey[[2]string{k.kind, key}] > size.fullest[k.kind] {
			size.fullest[k.kind]++
			size.overlap++
		}
	}
}

// addIfFits leaves the size as it was if the pattern would pass a limit.
func (size *listSize) addIfFits(p *wire.Pattern) error {
	k := keysOf(p)
	before, fullest := *size, size.fullest[k.kind]
	size.add(p)
	err := size.check()
	if err != nil {
		*size, size.fullest[k.kind] = before, fullest
		for _, key := range k.keys {
			size.byKey[[2]string{k.kind, key}]--
		}
	}
	return err
}

func (size *listSize) check() error {
	const advice = "; remove grants that are no longer needed, or grant by the values of an \"access\" attribute, " +
		"of which any number share one pattern"
	switch {
	case size.overlap > MaxLockEntries:
		return fmt.Errorf("the type would have over %d different conditions that one event could meet, "+
			"which is the most that a lock holds"+advice, MaxLockEntries-1)
	case size.patterns > maxPatterns:
		return fmt.Errorf("the type's grants would need over %d patterns, which is the limit"+advice, maxPatterns)
	case size.bytes > maxListBytes || size.keys > maxListKeys:
		return fmt.Errorf("the type's list of patterns would pass its limit of %d MiB or %d values"+advice,
			maxListBytes>>20, maxListKeys)
	}
	return nil
}

// patternKeys let a pattern be looked up by the operands that stay as written in it. An event can fall under the pattern
// only if its own values for the equalities, joined, are one of the keys. A pattern without such operands has the
// empty key, which every event has.
type patternKeys struct {
	equalities []*wire.Equality
	// kind names what the equalities read.
	kind string
	keys []string
}

func keysOf(p *wire.Pattern) patternKeys {
	k := patternKeys{keys: []string{""}}
	for _, e := range p.GetEqualities() {
		// The first list is always taken, and later ones only while the keys stay few.
		if isBlank(e) || (len(k.equalities) > 0 && len(e.GetValues()) > 1 && len(k.keys)*len(e.GetValues()) > maxIdentities) {
			continue
		}
		var longer []string
		for _, key := range k.keys {
			for _, value := range e.GetValues() {
				longer = append(longer, key+string(wire.Join(value)))
			}
		}
		k = patternKeys{append(k.equalities, e), k.kind + equalityID(e), longer}
	}
	return k
}
