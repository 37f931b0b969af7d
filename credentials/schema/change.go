package schema

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// These bound the history, which every member is sent.
const (
	maxChanges      = 1000
	maxHistoryBytes = 512 << 10
)

// routeNote ends the line for an attribute that comes to have use = "route".
const routeNote = "; every subscriber can then learn its cell in each event"

// Change returns the schema that source describes as the successor of s, from a generation of keys on, and a line for
// each change. With no change it returns s. Whatever source leaves out must be named in retire: as TYPE, as
// TYPE.ATTRIBUTE or, if that is unambiguous, as ATTRIBUTE.
func (s *Schema) Change(source string, generation uint32, now time.Time, retire ...string) (*Schema, []string, error) {
	file, err := Parse(source)
	if err != nil {
		return nil, nil, err
	}
	if err := s.checkRetirements(file, retire); err != nil {
		return nil, nil, err
	}
	c := change{generation: generation, now: now}
	history := &wire.SchemaHistory{Generations: append(slices.Clone(s.History.GetGenerations()), generation)}
	for _, t := range file.Types {
		if old, err := s.Type(t.Name); err == nil {
			history.Types = append(history.Types, c.alter(old, t))
		} else {
			history.Types = append(history.Types, c.add(t))
		}
	}
	for _, old := range s.Types {
		if _, err := file.Type(old.Name); err != nil {
			history.Types = append(history.Types, c.retire(old))
		}
	}
	if len(c.lines) == 0 {
		return s, nil, nil
	}
	if err := checkLimits(history); err != nil {
		return nil, nil, err
	}
	next, err := Load(source, history)
	return next, c.lines, err
}

func checkLimits(history *wire.SchemaHistory) error {
	switch size := proto.Size(history); {
	case len(history.Generations) > maxChanges:
		return fmt.Errorf("the schema has been changed %d times, which is the limit", maxChanges)
	case len(history.Types) > maxTypes:
		return fmt.Errorf("%d types, with those that are retired; the limit is %d, so bring a retired one back "+
			"in place of a new one", len(history.Types), maxTypes)
	case size > maxHistoryBytes:
		return fmt.Errorf("the schema's history, which has every former definition of an attribute, would have %d bytes; "+
			"the limit is %d, so change fewer attributes, or start a new network", size, maxHistoryBytes)
	}
	return nil
}

// A change is the comparison of a schema with its successor.
type change struct {
	generation uint32
	now        time.Time
	lines      []string
}

func (c *change) note(format string, args ...any) {
	c.lines = append(c.lines, fmt.Sprintf(format, args...))
}

// noteArrival is for an attribute that is new, or comes back.
func (c *change) noteArrival(verb, typ string, a *Attribute) {
	traits, note := fmt.Sprintf("%s, %s", a.Kind, a.Use), ""
	if a.Required {
		traits += ", required"
	}
	if a.Use == Route {
		note = routeNote
	}
	c.note("%s attribute %s to %s (%s)%s", verb, a.Name, typ, traits, note)
}

func (c *change) add(t *Type) *wire.TypeHistory {
	c.note("add type %s", t.Name)
	history := &wire.TypeHistory{Name: t.Name}
	for _, a := range t.Attributes {
		c.addAttribute(history, a)
	}
	return history
}

func (c *change) addAttribute(history *wire.TypeHistory, a *Attribute) {
	c.noteArrival("add", history.Name, a)
	history.Attributes = append(history.Attributes, &wire.Arrival{Name: a.Name, Generation: c.generation})
}

func (c *change) retire(old *Type) *wire.TypeHistory {
	history := old.historyWith(old.Shorter)
	if old.Retired {
		return history
	}
	c.note("retire type %s", old.Name)
	history.Retirement = &wire.Retirement{RetainNs: int64(old.Retain), RelaysOnly: old.RelaysOnly}
	history.RetiredChanged = append(history.RetiredChanged, c.generation)
	for _, arrival := range history.Attributes {
		if a := old.byName[arrival.Name]; !a.Retired {
			arrival.Former = append(arrival.Former, a.formerDefinition(c.generation))
		}
	}
	return history
}

func (c *change) alter(old, t *Type) *wire.TypeHistory {
	shorter := old.Shorter
	if old.Retain < t.Retain {
		shorter = shorter.including(old.Retain, c.now)
	}
	history := old.historyWith(shorter)
	if old.Retired {
		c.note("bring back type %s", t.Name)
		history.Retirement, history.RetiredChanged = nil, append(history.RetiredChanged, c.generation)
	}
	for _, arrival := range history.Attributes {
		if was := old.byName[arrival.Name]; c.alterAttribute(t.Name, was, t.byName[arrival.Name]) {
			arrival.Former = append(arrival.Former, was.formerDefinition(c.generation))
		}
	}
	for _, a := range t.Attributes {
		if old.byName[a.Name] == nil {
			c.addAttribute(history, a)
		}
	}
	if old.RelaysOnly != t.RelaysOnly {
		c.note("change forwarders of %s from %s to %s", t.Name, old.forwarders(), t.forwarders())
		history.ForwardersChanged = append(history.ForwardersChanged, c.generation)
	}
	if old.Retain != t.Retain {
		c.note("retain %s for %s, not %s", t.Name, t.Retain, old.Retain)
	}
	return history
}

func (t *Type) forwarders() string {
	if t.RelaysOnly {
		return "relays"
	}
	return "members"
}

// alterAttribute notes how an attribute changes, and reports whether it does. If the file lacks it, a is nil.
func (c *change) alterAttribute(typ string, was, a *Attribute) (changed bool) {
	switch {
	case a == nil && was.Retired:
		return false
	case a == nil:
		c.note("retire attribute %s of %s", was.Name, typ)
		return true
	case was.Retired:
		c.noteArrival("bring back", typ, a)
		return true
	}
	before := was.settings()
	for i, s := range a.settings() {
		// A setting ceases to apply only when another one changes, whose line says enough.
		if s == before[i] || s.value == unset {
			continue
		}
		note := ""
		if s.name == "use" && a.Use == Route {
			note = routeNote
		}
		c.note("change %s of %s.%s from %s to %s%s", s.name, typ, a.Name, before[i].value, s.value, note)
		changed = true
	}
	return changed
}

type setting struct{ name, value string }

// unset is the value of a setting that does not apply to an attribute.
const unset = "none"

// settings returns names and values, with defaults filled in.
func (a *Attribute) settings() []setting {
	low, high, step, match, depth := unset, unset, unset, unset, unset
	if a.Cells > 0 && a.Kind != Boolean {
		low, high, step = a.Format(a.Min), a.Format(a.Max), a.FormatStep()
	}
	if a.Kind == String {
		ways := []string{"exact"}
		if a.Prefix {
			ways = append(ways, "prefix")
		}
		if a.Suffix {
			ways = append(ways, "suffix")
		}
		match = "[" + strings.Join(ways, ", ") + "]"
	}
	if a.Depth > 0 {
		depth = strconv.Itoa(a.Depth)
	}
	return []setting{
		{"type", string(a.Kind)},
		{"use", string(a.Use)},
		{"field", strconv.Quote(a.Field)},
		{"required", strconv.FormatBool(a.Required)},
		{"min", low},
		{"max", high},
		{"step", step},
		{"match", match},
		{"depth", depth},
		{"separator", strconv.Quote(a.Separator)},
		{"layout", strconv.Quote(a.Layout)},
	}
}
