package schema

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/internal/input"
)

// RetiredError is the refusal to publish a type that is retired.
func RetiredError(typ string) error {
	return fmt.Errorf("the type %s is retired, and can be published no more; "+
		"the key server's operator can bring it back with `hedgerow keyserver schema`", typ)
}

// A part is a type or an attribute that could be named for retirement.
type part struct {
	// name is TYPE or TYPE.ATTRIBUTE, and attribute is empty for a type.
	name, attribute string
	inFile          bool
	// leaves is set if the file is the first to leave it out. An attribute that goes with its type does not count.
	leaves bool
}

// checkRetirements makes sure that the names are of what a file leaves out, and of all of it. A slip of the editor
// would otherwise retire something. A name that is retired already passes, so that a command can be repeated.
func (s *Schema) checkRetirements(file *Schema, names []string) error {
	parts, named := s.partsAgainst(file), map[part]bool{}
	for _, name := range names {
		p, err := findPart(parts, name)
		if err != nil {
			return err
		}
		named[p] = true
	}
	var refusals []error
	for _, p := range parts {
		if p.leaves && !named[p] {
			refusals = append(refusals, fmt.Errorf("%s is missing; put it back, or give --retire %[1]s", p.name))
		}
	}
	return errors.Join(refusals...)
}

func (s *Schema) partsAgainst(file *Schema) (parts []part) {
	for _, old := range s.Types {
		t, err := file.Type(old.Name)
		kept := err == nil
		parts = append(parts, part{name: old.Name, inFile: kept, leaves: !kept && !old.Retired})
		for _, name := range slices.Sorted(maps.Keys(old.byName)) {
			p := part{name: old.Name + "." + name, attribute: name, inFile: kept && t.byName[name] != nil}
			p.leaves = kept && !p.inFile && !old.byName[name].Retired
			parts = append(parts, p)
		}
	}
	return parts
}

// findPart returns what a name stands for, among the parts that the file lacks.
func findPart(parts []part, name string) (part, error) {
	var found, leaving []part
	var all, leavingNames []string
	for _, p := range parts {
		all = append(all, p.name)
		if p.name != name && (p.attribute != name || name == "") {
			continue
		}
		found = append(found, p)
		if p.leaves {
			leaving, leavingNames = append(leaving, p), append(leavingNames, p.name)
		}
	}
	switch inFull := slices.Index(leavingNames, name); {
	case len(found) == 0:
		return part{}, fmt.Errorf("cannot retire %.140q, which is no type or attribute; %s", name, input.Suggest(name, all))
	case inFull >= 0:
		return leaving[inFull], nil
	case len(leaving) == 1:
		return leaving[0], nil
	case len(leaving) > 1:
		return part{}, fmt.Errorf("--retire %s could mean %s; name each in full", name, strings.Join(leavingNames, " or "))
	case slices.ContainsFunc(found, func(p part) bool { return !p.inFile }):
		return part{}, nil
	}
	return part{}, fmt.Errorf("cannot retire %s, which is still in the file; take it out", found[0].name)
}
