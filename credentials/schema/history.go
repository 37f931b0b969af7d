package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Load reads the schema of a network. Attributes take the order in which they
// came, wherever they stand in the source, and what has been retired comes from
// the history alone. The history is nil until the schema first changes.
func Load(source string, history *wire.SchemaHistory) (*Schema, error) {
	s, err := Parse(source)
	if err != nil {
		return nil, err
	}
	s.History = history
	for _, past := range history.GetTypes() {
		if err := s.recall(past); err != nil {
			return nil, fmt.Errorf("the schema does not fit its history: %w", err)
		}
	}
	return s, nil
}

// recall gives a type its history.
func (s *Schema) recall(past *wire.TypeHistory) error {
	t, err := s.Type(past.GetName())
	switch last := past.GetRetirement(); {
	case last == nil && err != nil:
		return err
	case last != nil && err == nil:
		return fmt.Errorf("%s is retired", t.Name)
	case last != nil:
		t = &Type{
			Name: past.GetName(), Retain: time.Duration(last.GetRetainNs()), RelaysOnly: last.GetRelaysOnly(), Retired: true,
		}
		s.Types = append(s.Types, t)
	}
	lives, err := t.livesOf(past.GetAttributes())
	if err != nil {
		return err
	}
	t.history = past
	if past.GetShorterRetainNs() > 0 {
		t.Shorter = Retention{Retain: time.Duration(past.GetShorterRetainNs()), Until: time.UnixMilli(past.GetShorterUntil())}
	}
	t.setVersions(lives)
	return nil
}

// livesOf joins each attribute's former definitions to the one that the file gives.
func (t *Type) livesOf(arrivals []*wire.Arrival) ([]life, error) {
	lives, seen, inFile := make([]life, len(arrivals)), map[string]bool{}, 0
	for i, arrival := range arrivals {
		name := arrival.GetName()
		if seen[name] {
			return nil, fmt.Errorf("%s came twice", name)
		}
		seen[name] = true
		lives[i].since = arrival.GetGeneration()
		for _, former := range arrival.GetFormer() {
			a, err := formerAttribute(name, former)
			if err != nil {
				return nil, fmt.Errorf("%s before generation %d: %w", name, former.GetUntil(), err)
			}
			lives[i].former = append(lives[i].former, period{a, former.GetUntil()})
		}
		present, err := t.Attribute(name)
		if err == nil {
			lives[i].present = present
			inFile++
		} else if len(lives[i].former) == 0 {
			return nil, err
		}
	}
	inOrder := slices.IsSortedFunc(lives, func(a, b life) int { return cmp.Compare(a.since, b.since) })
	if inFile != len(t.Attributes) || !inOrder {
		return nil, errors.New("attributes are left out, or out of order")
	}
	return lives, nil
}

// formerAttribute returns nil for a time in which the attribute was retired.
func formerAttribute(name string, former *wire.FormerDefinition) (a *Attribute, err error) {
	boundOf := func(text string) *bound {
		if text == "" {
			return nil
		}
		return &bound{text: text, isNumber: Kind(former.GetType()) != Time}
	}
	spec := attributeSpec{
		Type: former.GetType(), Use: former.GetUse(), Field: former.GetField(), Required: former.GetRequired(),
		Min: boundOf(former.GetMin()), Max: boundOf(former.GetMax()), Step: boundOf(former.GetStep()),
		Match: former.GetMatch(), Separator: former.GetSeparator(), Layout: former.GetLayout(),
	}
	if depth := former.GetDepth(); depth > 0 {
		spec.Depth = new(int(depth))
	}
	if spec.Type != "" {
		a, err = spec.build(name)
	}
	return a, err
}

// formerDefinition is the reverse of formerAttribute.
func (a *Attribute) formerDefinition(until uint32) *wire.FormerDefinition {
	if a.Retired {
		return &wire.FormerDefinition{Until: until}
	}
	spec := a.spec
	textOf := func(b *bound) string { return cmp.Or(b, &bound{}).text }
	return &wire.FormerDefinition{
		Until: until, Type: spec.Type, Use: spec.Use, Field: spec.Field, Required: spec.Required,
		Min: textOf(spec.Min), Max: textOf(spec.Max), Step: textOf(spec.Step),
		Match: spec.Match, Depth: uint32(a.Depth), Separator: spec.Separator, Layout: spec.Layout,
	}
}

// A Retention is how long events were kept, up to a time.
type Retention struct {
	Retain time.Duration
	Until  time.Time
}

// WithFormerDefault returns the history of a schema that the first release has served until a time. It adds that the
// types which state no retain were kept for that release's default.
func (s *Schema) WithFormerDefault(until time.Time) *wire.SchemaHistory {
	history := &wire.SchemaHistory{Generations: s.History.GetGenerations()}
	for _, t := range s.Types {
		shorter := t.Shorter
		if !t.retainStated {
			shorter = shorter.including(formerRetain, until)
		}
		history.Types = append(history.Types, t.historyWith(shorter))
	}
	return history
}

// including returns the least retention, once events have been kept for only retain until a later time.
func (r Retention) including(retain time.Duration, until time.Time) Retention {
	return Retention{Retain: min(cmp.Or(r.Retain, retain), retain), Until: until}
}

// historyWith returns a copy of the type's history, with another least retention.
func (t *Type) historyWith(shorter Retention) *wire.TypeHistory {
	history := proto.CloneOf(t.history)
	if history == nil {
		history = &wire.TypeHistory{Name: t.Name}
		for _, a := range t.Attributes {
			history.Attributes = append(history.Attributes, &wire.Arrival{Name: a.Name})
		}
	}
	if shorter.Retain > 0 {
		history.ShorterRetainNs, history.ShorterUntil = int64(shorter.Retain), shorter.Until.UnixMilli()
	}
	return history
}

// VersionAt returns the version that was in force in a generation of keys.
func (s *Schema) VersionAt(generation uint32) uint32 {
	version := uint32(1)
	for _, began := range s.History.GetGenerations() {
		if began <= generation {
			version++
		}
	}
	return version
}
