package credentials

import (
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// An Index finds the reader identities that an event falls under, without testing it against every pattern of a list.
// It is immutable.
type Index struct {
	space *Space
	// patterns are numbered from 1. Number 0 stands for the empty pattern.
	patterns []*indexedPattern
	// plain has the numbers of the plain patterns by dimension and level, and 0 where there is none.
	plain [][]int
	// byKey has the patterns with operands that stay as written, and byRange all others that are not plain.
	byKey   []*keyIndex
	byRange rangeIndex
}

type indexedPattern struct {
	*wire.Pattern
	equalities []equality
	// unchecked has the comparisons of its condition that the way to find the pattern leaves to be tested.
	unchecked []*filter.Expr
}

// A keyIndex has the numbers of the patterns with one kind of key; see patternKeys.
type keyIndex struct {
	equalities []equality
	patterns   map[string][]int
}

// NewIndex checks a list against the limits and the schema.
func NewIndex(space *Space, patterns []*wire.Pattern) (*Index, error) {
	if err := sizeOfList(patterns).check(); err != nil {
		return nil, err
	}
	x := &Index{space: space, patterns: make([]*indexedPattern, 1, 1+len(patterns)), plain: make([][]int, space.Dimensions())}
	byKind := map[string]*keyIndex{}
	for _, encoded := range patterns {
		if err := x.add(encoded, byKind); err != nil {
			return nil, fmt.Errorf("pattern %d of %s: %w", len(x.patterns), space.Type.Name, err)
		}
	}
	x.byRange.build()
	return x, nil
}

func (x *Index) add(encoded *wire.Pattern, byKind map[string]*keyIndex) (err error) {
	p, number := &indexedPattern{Pattern: encoded}, len(x.patterns)
	if encoded.GetLevel() > 0 {
		x.patterns = append(x.patterns, p)
		return x.addPlain(int(encoded.GetDimension()), int(encoded.GetLevel()), number)
	}
	if p.equalities, err = equalitiesOf(x.space.Type, encoded.GetEqualities()); err != nil {
		return err
	}
	condition, err := filter.Parse(x.space.Type, encoded.GetCondition())
	if err != nil {
		return err
	}
	p.unchecked = []*filter.Expr{condition}
	if condition.Op == filter.And {
		p.unchecked = condition.Terms
	}
	x.patterns = append(x.patterns, p)

	k := keysOf(encoded)
	if k.kind == "" {
		p.unchecked = x.byRange.add(number, p.unchecked)
		return nil
	}
	index := byKind[k.kind]
	if index == nil {
		index = &keyIndex{patterns: map[string][]int{}}
		index.equalities, _ = equalitiesOf(x.space.Type, k.equalities) // They are among those that were read above.
		byKind[k.kind], x.byKey = index, append(x.byKey, index)
	}
	for _, key := range k.keys {
		index.patterns[key] = append(index.patterns[key], number)
	}
	return nil
}

func (x *Index) addPlain(d, level, number int) error {
	if d >= x.space.Dimensions() || !x.space.Access(d) || level > x.space.Levels(d) {
		return fmt.Errorf("the schema has no access dimension %d with a level %d", d, level)
	}
	if x.plain[d] == nil {
		x.plain[d] = make([]int, 1+x.space.Levels(d))
	}
	x.plain[d][level] = number
	return nil
}

// Patterns counts those of the list, and the empty one.
func (x *Index) Patterns() int { return len(x.patterns) }

// AppendMatches appends the names of an event's identities, given what Space.Carried gives for it. Two events have the
// same identities if and only if they get the same bytes. [Names] takes those apart, and they mean something only to
// this Index.
func (x *Index) AppendMatches(dst []byte, values schema.Values, carried [][]Credential) []byte {
	dst = appendName(dst, 0, "")
	for d, numbers := range x.plain {
		for i := 0; numbers != nil && i < len(carried[d]); i++ {
			if number := numbers[x.space.Level(carried[d][i])]; number != 0 {
				dst = appendName(dst, number, carried[d][i].Path)
			}
		}
	}
	scratch := make([]byte, 0, 128)
	for number := range x.byRange.candidates(values) {
		dst = x.appendIfMatched(dst, number, values, scratch)
	}
	for _, index := range x.byKey {
		key, present := scratch, true
		for i := 0; present && i < len(index.equalities); i++ {
			key, present = index.equalities[i].appendValue(key, values)
		}
		if present {
			for _, number := range index.patterns[string(key)] {
				dst = x.appendIfMatched(dst, number, values, scratch)
			}
		}
	}
	return dst
}

func (x *Index) appendIfMatched(dst []byte, number int, values schema.Values, blanks []byte) []byte {
	p := x.patterns[number]
	for _, comparison := range p.unchecked {
		if !comparison.Matches(values) {
			return dst
		}
	}
	for _, e := range p.equalities {
		filled, present := e.appendValue(blanks, values)
		switch {
		case !present:
			return dst
		case len(e.written) == 0:
			blanks = filled
		default:
			if _, found := slices.BinarySearch(e.written, string(filled[len(blanks)+lengthSize:])); !found {
				return dst
			}
		}
	}
	return appendName(dst, number, blanks)
}

// appendName appends the name of one identity: its pattern's number, and then its path or what is in its blanks.
func appendName[T string | []byte](dst []byte, number int, content T) []byte {
	dst = binary.BigEndian.AppendUint32(dst, uint32(number))
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(content))), content...)
}

const (
	// lengthSize is that of the length before each part that wire.Join joins.
	lengthSize = 4
	nameHeader = 2 * lengthSize
)

// Names yields each name in what [Index.AppendMatches] appended.
func Names(matches string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for len(matches) > 0 {
			end := nameHeader + int(binary.BigEndian.Uint32([]byte(matches[lengthSize:nameHeader])))
			if !yield(matches[:end]) {
				return
			}
			matches = matches[end:]
		}
	}
}

// Sole returns the number of a name's pattern, and whether that pattern has no other identity.
func Sole(name string) (pattern int, sole bool) {
	return int(binary.BigEndian.Uint32([]byte(name[:lengthSize]))), len(name) == nameHeader
}

// Reader returns the identity with one of those names.
func (x *Index) Reader(name string) Credential {
	p, content := x.patterns[binary.BigEndian.Uint32([]byte(name[:lengthSize]))], name[nameHeader:]
	switch {
	case p == nil:
		return Credential{}
	case p.GetLevel() > 0:
		return Credential{Dimension: int(p.GetDimension()), Path: strings.Clone(content)}
	}
	return patternReader(PatternID(p.Pattern), []byte(content))
}
