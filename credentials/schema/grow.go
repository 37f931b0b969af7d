package schema

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// maxChanges bounds the history, which every member is sent.
const maxChanges = 1000

// Grow returns the schema that source describes as the successor of s, from a
// generation of keys on, and a line for each change. With no change it returns
// s. An error lists all that would break keys, grants or stored events.
func (s *Schema) Grow(source string, generation uint32, now time.Time) (*Schema, []string, error) {
	next, err := Parse(source)
	if err != nil {
		return nil, nil, err
	}
	g := growth{generation: generation, now: now}
	for _, t := range s.Types {
		if _, err := next.Type(t.Name); err != nil {
			g.refuse("types.%s is missing; grants and stored events need it, so put it back", t.Name)
		}
	}
	history := &wire.SchemaHistory{Generations: append(slices.Clone(s.History.GetGenerations()), generation)}
	for _, t := range next.Types {
		if old, err := s.Type(t.Name); err == nil {
			history.Types = append(history.Types, g.extend(old, t))
		} else {
			history.Types = append(history.Types, g.add(t))
		}
	}
	switch {
	case len(g.refusals) > 0:
		return nil, nil, errors.Join(g.refusals...)
	case len(g.changes) == 0:
		return s, nil, nil
	case len(history.Generations) > maxChanges:
		return nil, nil, fmt.Errorf("the schema has been changed %d times, which is the limit", maxChanges)
	}
	next, err = Load(source, history)
	return next, g.changes, err
}

// A growth is the comparison of a schema with its successor.
type growth struct {
	generation uint32
	now        time.Time
	changes    []string
	refusals   []error
}

func (g *growth) note(format string, args ...any) {
	g.changes = append(g.changes, fmt.Sprintf(format, args...))
}

func (g *growth) refuse(format string, args ...any) {
	g.refusals = append(g.refusals, fmt.Errorf(format, args...))
}

func (g *growth) add(t *Type) *wire.TypeHistory {
	g.note("add type %s", t.Name)
	history := &wire.TypeHistory{Name: t.Name}
	for _, a := range t.Attributes {
		g.addAttribute(history, a)
	}
	return history
}

func (g *growth) addAttribute(history *wire.TypeHistory, a *Attribute) {
	g.note("add attribute %s to %s (%s, %s)", a.Name, history.Name, a.Kind, a.Use)
	history.Attributes = append(history.Attributes, &wire.Arrival{Name: a.Name, Generation: g.generation})
}

func (g *growth) extend(old, t *Type) *wire.TypeHistory {
	shorter := old.Shorter
	if old.Retain < t.Retain {
		shorter = shorter.including(old.Retain, g.now)
	}
	history := old.history(shorter)
	for _, a := range old.Attributes {
		if now := t.byName[a.Name]; now == nil {
			g.refuse("types.%s.attributes.%s is missing; keys, grants and stored events need it, so put it back", t.Name, a.Name)
		} else if setting, before, after := a.difference(now); setting != "" {
			g.refuse("types.%s.attributes.%s: %s would change from %s to %s, and keys, grants and stored events rest on it; "+
				"put it back, and add an attribute with another name and field", t.Name, a.Name, setting, before, after)
		}
	}
	for _, a := range t.Attributes {
		switch {
		case old.byName[a.Name] != nil:
		case a.Required:
			g.refuse("types.%s.attributes.%s is new, and running publishers and stored events lack it; leave out required", t.Name, a.Name)
		default:
			g.addAttribute(history, a)
		}
	}
	if old.RelaysOnly != t.RelaysOnly {
		g.refuse("types.%s: forwarders would change, and the trees are built on it; put it back, or add another type", t.Name)
	}
	if old.Retain != t.Retain {
		g.note("retain %s for %s, not %s", t.Name, t.Retain, old.Retain)
	}
	return history
}

// difference returns the first setting in which two attributes differ, if any.
func (a *Attribute) difference(b *Attribute) (setting, before, after string) {
	theirs := b.settings()
	for i, ours := range a.settings() {
		if ours != theirs[i] {
			return ours[0], ours[1], theirs[i][1]
		}
	}
	return "", "", ""
}

// settings returns names and values, with defaults filled in.
func (a *Attribute) settings() [][2]string {
	match := []string{"exact"}
	if a.Prefix {
		match = append(match, "prefix")
	}
	if a.Suffix {
		match = append(match, "suffix")
	}
	return [][2]string{
		{"type", string(a.Kind)},
		{"use", string(a.Use)},
		{"field", fmt.Sprintf("%q", a.Field)},
		{"required", fmt.Sprint(a.Required)},
		{"min", a.Format(a.Min)},
		{"max", a.Format(a.Max)},
		{"step", a.FormatStep()},
		{"match", fmt.Sprint(match)},
		{"depth", fmt.Sprint(a.Depth)},
		{"separator", fmt.Sprintf("%q", a.Separator)},
		{"layout", fmt.Sprintf("%q", a.Layout)},
	}
}
