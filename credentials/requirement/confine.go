package requirement

import (
	"maps"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
)

// Confines reports whether attributes lie wholly within the requirement: whichever one value is taken of each, those
// meet it, and each of them helps to. Matches asks far less, since one good value is enough there and others are ignored.
func (e *Expr) Confines(attributes credentials.Attributes) bool {
	names, chosen := slices.Collect(maps.Keys(attributes)), credentials.Attributes{}
	var everyChoice func(rest []string) bool
	everyChoice = func(rest []string) bool {
		if len(rest) == 0 {
			helping, met := helpers(e.tree, chosen)
			return met && !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(helping, name) })
		}
		for value := range slices.Chunk(attributes[rest[0]], 1) {
			if chosen[rest[0]] = value; !everyChoice(rest[1:]) {
				return false
			}
		}
		return true
	}
	choices := 1
	for _, values := range attributes {
		if choices *= len(values); choices == 0 || choices > maxChoices {
			return false
		}
	}
	return everyChoice(names)
}

// maxChoices bounds the work of Confines, which is false for attributes whose values can be combined in more ways.
const maxChoices = 1024

// helpers reports whether attributes meet a condition, and returns the names in those of its alternatives that they meet.
func helpers(e *filter.Expr, attributes credentials.Attributes) (names []string, met bool) {
	if e.Op != filter.And && e.Op != filter.Or {
		return []string{e.Attribute.Name}, passes(e, attributes)
	}
	for _, term := range e.Terms {
		if some, termMet := helpers(term, attributes); termMet {
			names, met = append(names, some...), true
		} else if e.Op == filter.And {
			return nil, false
		}
	}
	return names, met
}
