package credentials

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Listed is a pattern, and when it was in force. The key server stores it, so its JSON names must never change.
type Listed struct {
	Pattern *wire.Pattern `json:"pattern"`
	// Version is the first of the list that had it.
	Version uint64 `json:"version"`
	// From is the generation in which it was added, and AtStart is set if no event of that generation came before it.
	From    uint32 `json:"from"`
	AtStart bool   `json:"at_start,omitempty"`
	// Until is the first generation without it, or 0.
	Until uint32 `json:"until,omitempty"`
}

// InForce reports whether a generation had the pattern, from the list's Version on.
func (l *Listed) InForce(generation uint32) bool {
	return l.From <= generation && (l.Until == 0 || generation < l.Until)
}

// A List is the patterns of one type in one generation of keys. The empty pattern, under which every event falls, is
// not among them, since it is always in force. A nil List has no other.
type List struct {
	generation uint32
	// all and byID have the patterns of every generation.
	all  []*Listed
	byID map[string][]*Listed
	// size is nil until a pattern is added.
	size *listSize
}

// NewList returns the list of a generation, given a type's patterns of all generations.
func NewList(all []*Listed, generation uint32) *List {
	l := &List{generation: generation, byID: make(map[string][]*Listed, len(all))}
	for _, listed := range all {
		l.put(listed)
	}
	return l
}

func (l *List) put(listed *Listed) {
	id := PatternID(listed.Pattern)
	l.all, l.byID[id] = append(l.all, listed), append(l.byID[id], listed)
}

// At returns the list of another generation. It may not be changed.
func (l *List) At(generation uint32) *List {
	return &List{generation: generation, all: l.all, byID: l.byID}
}

// Patterns returns those in force.
func (l *List) Patterns() (patterns []*wire.Pattern) {
	for _, listed := range l.all {
		if listed.InForce(l.generation) {
			patterns = append(patterns, listed.Pattern)
		}
	}
	return patterns
}

// gained reports whether one of the list's patterns was added after its generation had begun.
func (l *List) gained(listed *Listed) bool { return listed.From == l.generation && !listed.AtStart }

// find returns that of the patterns which has been in force the longest, or nil if none is. Later additions therefore
// never change which pattern serves a clause.
func (l *List) find(patterns ...*wire.Pattern) (found *Listed) {
	if l == nil {
		return nil
	}
	for _, p := range patterns {
		for _, listed := range l.byID[PatternID(p)] {
			if listed.InForce(l.generation) && (found == nil || listed.Version < found.Version) {
				found = listed
			}
		}
	}
	return found
}

// needs returns, for each pattern that a grant needs, the choices for it with the best first.
func (s *Space) needs(g Grant) (needs [][]*wire.Pattern, err error) {
	boxes, err := grantedBoxes(s.grantsWithin([]Grant{g}))
	for _, b := range boxes {
		plain := s.plainReaders(b)
		for _, c := range plain {
			needs = append(needs, []*wire.Pattern{s.plainPattern(c)})
		}
		if plain == nil && len(b) > 0 {
			needs = append(needs, s.patternsOf(b))
		}
	}
	return needs, err
}

// Add puts in force, from a version of the list on, the patterns that a grant needs and the list lacks. It returns them
// even if it then meets a limit.
func (l *List) Add(space *Space, g Grant, version uint64) (added []*Listed, err error) {
	needs, err := space.needs(g)
	if err != nil {
		return nil, err
	}
	return l.add(needs, version)
}

// AddCommon is Add for a rule that has members' own values in it. Given the grants of two members whose values all
// differ, it adds the patterns that do not depend on those values.
func (l *List) AddCommon(space *Space, one, other Grant, version uint64) (added []*Listed, err error) {
	return l.add(space.commonNeeds(one, other), version)
}

func (s *Space) commonNeeds(one, other Grant) (common [][]*wire.Pattern) {
	// Made-up values may make a grant that has no clauses, or too many, and then it needs nothing.
	ours, _ := s.needs(one)
	theirs, _ := s.needs(other)
	ids := map[string]bool{}
	for _, choices := range theirs {
		for _, p := range choices {
			ids[PatternID(p)] = true
		}
	}
	for _, choices := range ours {
		choices = slices.DeleteFunc(choices, func(p *wire.Pattern) bool { return !ids[PatternID(p)] })
		if len(choices) > 0 {
			common = append(common, choices)
		}
	}
	return common
}

func (l *List) add(needs [][]*wire.Pattern, version uint64) (added []*Listed, err error) {
	for _, choices := range needs {
		if l.find(choices...) != nil {
			continue
		}
		if l.size == nil {
			l.size = sizeOfList(l.Patterns())
		}
		first := slices.IndexFunc(choices, func(p *wire.Pattern) bool {
			return !hasBlanks(p) || l.size.withBlanks < maxBlankPatterns
		})
		if first < 0 {
			continue // Each member that meets the rule will have a pattern of its own.
		}
		if err := l.size.addIfFits(choices[first]); err != nil {
			return added, err
		}
		listed := &Listed{Pattern: choices[first], Version: version, From: l.generation}
		l.put(listed)
		added = append(added, listed)
	}
	return added, nil
}

// A Pruning finds the patterns that no grant needs any more. Only a generation that has just begun may drop them.
type Pruning struct {
	list   *List
	needed map[*Listed]bool
}

// Prune starts to look for the patterns to drop.
func (l *List) Prune() Pruning { return Pruning{l, map[*Listed]bool{}} }

// Keep spares the patterns that a grant needs.
func (p Pruning) Keep(space *Space, g Grant) {
	needs, _ := space.needs(g) // A grant that has no clauses needs nothing.
	for _, choices := range needs {
		p.needed[p.list.find(choices...)] = true
	}
}

// Finish drops the other patterns, and returns them.
func (p Pruning) Finish() (dropped []*Listed) {
	for _, listed := range p.list.all {
		if listed.InForce(p.list.generation) && !p.needed[listed] {
			listed.Until = p.list.generation
			dropped = append(dropped, listed)
		}
	}
	p.list.size = nil
	return dropped
}

// Written returns the attributes whose values in a grant stay as written in its patterns, where publishers see them.
// The ends of ranges do not count, since publishers see those in every pattern.
func (l *List) Written(space *Space, g Grant) (attributes []string) {
	needs, _ := space.needs(g) // A grant that has no clauses shows nothing.
	for _, choices := range needs {
		pattern := choices[len(choices)-1]
		if listed := l.find(choices...); listed != nil {
			pattern = listed.Pattern
		}
		for _, e := range pattern.GetEqualities() {
			if !isBlank(e) {
				attributes = append(attributes, e.GetAttribute())
			}
		}
		// A grant whose condition cannot be read back is refused when it is made.
		if condition, err := filter.Parse(space.Type, pattern.GetCondition()); err == nil {
			for comparison := range condition.Comparisons() {
				if comparison.Op == filter.NotEqual {
					attributes = append(attributes, comparison.Attribute.Name)
				}
			}
		}
	}
	slices.Sort(attributes)
	return slices.Compact(attributes)
}
