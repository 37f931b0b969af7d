package credentials

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// An event is locked to the reader identities that it falls under, and a pattern tells a publisher how to find one of
// those. This file turns a clause of a grant, which is a box, into its patterns and identities.

// maxIdentities bounds the identities of one clause. Past it, the clause's longest lists stay as written.
const maxIdentities = MaxCredentials

// PatternID returns bytes that are equal for two patterns if and only if the patterns are.
func PatternID(p *wire.Pattern) string {
	parts := []string{decimalOf(p.GetDimension()), decimalOf(p.GetLevel()), p.GetCondition()}
	for _, e := range p.GetEqualities() {
		parts = append(parts, equalityID(e), string(wire.Join(e.GetValues()...)))
	}
	return string(wire.Join(parts...))
}

// equalityID names what an equality reads from an event.
func equalityID(e *wire.Equality) string {
	return string(wire.Join(e.GetAttribute(), decimalOf(e.GetPrefix()), decimalOf(e.GetSuffix())))
}

func decimalOf(n uint32) string { return strconv.FormatUint(uint64(n), 10) }

func isBlank(e *wire.Equality) bool { return len(e.GetValues()) == 0 }

func hasBlanks(p *wire.Pattern) bool { return slices.ContainsFunc(p.GetEqualities(), isBlank) }

// patternReader returns the identity of a pattern whose blanks hold some values, which wire.Join has joined. It is also
// the credential of that identity's seat.
func patternReader(patternID string, joinedValues []byte) Credential {
	path := sha256.Sum256(append(wire.Join(patternID), joinedValues...))
	return Credential{Dimension: GrantTree, Path: string(path[:])}
}

// plainReaders returns the credentials of one access dimension whose union is exactly a box, or nil if there are none
// such or too many.
func (s *Space) plainReaders(b box) []Credential {
	if len(b) != 1 {
		return nil
	}
	for d, dim := range s.dimensions {
		if set, named := b[dim.attribute.Index]; named && s.Access(d) && dim.isUnion(set) {
			if paths := dim.cover(set); len(paths) <= maxIdentities {
				return inDimension(d, paths)
			}
		}
	}
	return nil
}

func (s *Space) plainPattern(c Credential) *wire.Pattern {
	return &wire.Pattern{Dimension: uint32(c.Dimension), Level: uint32(s.Level(c))}
}

// patternsOf returns the patterns that could serve a box which is not plain. The first has all the blanks that it may
// have. If it has any, there is a second without them.
func (s *Space) patternsOf(b box) []*wire.Pattern {
	var written wire.Pattern
	var conditions []*filter.Expr
	var blankable []int
	for _, index := range b.attributes() {
		equalities, rest := b[index].patternParts()
		for _, e := range equalities {
			// The values of a filter attribute may be ids, and each new one in a blank would cost a publisher two pairings.
			if s.Type.Attributes[index].Use != schema.Filter {
				blankable = append(blankable, len(written.Equalities))
			}
			written.Equalities = append(written.Equalities, e)
		}
		conditions = append(conditions, rest...)
	}
	written.Condition = filter.Combine(filter.And, conditions...).String()

	length := func(i int) int { return len(written.Equalities[i].GetValues()) }
	slices.SortStableFunc(blankable, func(i, j int) int { return length(i) - length(j) })
	blanked := &wire.Pattern{Equalities: slices.Clone(written.Equalities), Condition: written.Condition}
	identities := 1
	for _, i := range blankable {
		identities *= length(i)
		if identities > maxIdentities {
			break
		}
		e := written.Equalities[i]
		blanked.Equalities[i] = &wire.Equality{Attribute: e.GetAttribute(), Prefix: e.GetPrefix(), Suffix: e.GetSuffix()}
	}
	if !hasBlanks(blanked) {
		return []*wire.Pattern{&written}
	}
	return []*wire.Pattern{blanked, &written}
}

// A filling is a pattern's blanks with values in them.
type filling struct {
	// joined has the values, as wire.Join joins them.
	joined []byte
	// within is the grant's clause, narrowed to those values.
	within box
}

// fillings returns the identities of a grant's clause, under its pattern, that hold any event of a part of that clause.
func (s *Space) fillings(p *wire.Pattern, clause, part box) []filling {
	all := []filling{{within: clause}}
	for _, e := range p.GetEqualities() {
		if !isBlank(e) {
			continue
		}
		a, _ := s.Type.Attribute(e.GetAttribute()) // The pattern was made from this clause.
		choices := []valueSet{clause[a.Index]}
		if e.GetPrefix() == 0 && e.GetSuffix() == 0 {
			choices = part[a.Index].singles()
		}
		var next []filling
		for _, choice := range choices {
			equalities, _ := choice.patternParts()
			filled := equalities[slices.IndexFunc(equalities, func(other *wire.Equality) bool {
				return equalityID(other) == equalityID(e)
			})]
			for _, f := range all {
				within, _ := f.within.intersect(box{a.Index: choice})
				next = append(next, filling{slices.Concat(f.joined, wire.Join(filled.GetValues()[0])), within})
			}
		}
		all = next
	}
	return all
}

// checkReadable makes sure that publishers will be able to read the patterns of a box. They cannot if a bound, written
// out in full, is over a limit of the language.
func (s *Space) checkReadable(b box) error {
	if len(b) == 0 || s.plainReaders(b) != nil {
		return nil
	}
	if _, err := filter.Parse(s.Type, s.patternsOf(b)[0].GetCondition()); err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		return fmt.Errorf("publishers could not read its bounds once they are written out in full (%s); "+
			`use fewer "!=", or numbers with fewer digits`, cause)
	}
	return nil
}
