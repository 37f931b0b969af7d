package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Load reads the schema of a network. Attributes take the order in which they
// came, wherever they stand in the source, so each keeps its dimensions and its
// place in locks. The history is nil until the schema first changes.
func Load(source string, history *wire.SchemaHistory) (*Schema, error) {
	s, err := Parse(source)
	if err != nil {
		return nil, err
	}
	s.History = history
	for _, past := range history.GetTypes() {
		t, err := s.Type(past.GetName())
		if err == nil {
			err = t.arrange(past)
		}
		if err != nil {
			return nil, fmt.Errorf("the schema does not fit its history: %w", err)
		}
	}
	return s, nil
}

func (t *Type) arrange(past *wire.TypeHistory) error {
	arranged := make([]*Attribute, 0, len(t.Attributes))
	for _, arrival := range past.GetAttributes() {
		a, err := t.Attribute(arrival.GetName())
		if err != nil {
			return err
		}
		if slices.Contains(arranged, a) {
			return fmt.Errorf("%s came twice", a.Name)
		}
		a.Index, a.Since = len(arranged), arrival.GetGeneration()
		arranged = append(arranged, a)
	}
	inOrder := slices.IsSortedFunc(arranged, func(a, b *Attribute) int { return cmp.Compare(a.Since, b.Since) })
	if len(arranged) != len(t.Attributes) || !inOrder {
		return errors.New("attributes are left out, or out of order")
	}
	t.Attributes = arranged
	if past.GetShorterRetainNs() > 0 {
		t.Shorter = Retention{Retain: time.Duration(past.GetShorterRetainNs()), Until: time.UnixMilli(past.GetShorterUntil())}
	}
	return nil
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
		history.Types = append(history.Types, t.history(shorter))
	}
	return history
}

// including returns the least retention, once events have been kept for only retain until a later time.
func (r Retention) including(retain time.Duration, until time.Time) Retention {
	return Retention{Retain: min(cmp.Or(r.Retain, retain), retain), Until: until}
}

// history is the reverse of arrange.
func (t *Type) history(shorter Retention) *wire.TypeHistory {
	history := &wire.TypeHistory{Name: t.Name}
	for _, a := range t.Attributes {
		history.Attributes = append(history.Attributes, &wire.Arrival{Name: a.Name, Generation: a.Since})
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

// At returns the type without the attributes that came after a generation of
// keys. It is t itself if none did.
func (t *Type) At(generation uint32) *Type {
	count := slices.IndexFunc(t.Attributes, func(a *Attribute) bool { return a.Since > generation })
	if count < 0 {
		return t
	}
	earlier := *t
	earlier.Attributes, earlier.byName, earlier.byField = t.Attributes[:count:count], map[string]*Attribute{}, map[string]*Attribute{}
	for _, a := range earlier.Attributes {
		earlier.byName[a.Name], earlier.byField[a.Field] = a, a
	}
	return &earlier
}
