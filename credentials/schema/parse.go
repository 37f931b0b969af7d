package schema

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/BurntSushi/toml"

	"github.com/hedgerow-p2p/hedgerow/internal/input"
)

const (
	maxSourceBytes = 256 << 10
	maxTypes       = 64
	// MaxAttributes is the most that a type may have.
	MaxAttributes = 64
	// MaxRouted bounds the size of every event's tags.
	MaxRouted = 16
	// MaxTrees is the most trees that a schema gives rise to. A string with both
	// "prefix" and "suffix" has two, any other routed attribute has one, and each type has its grant tree.
	MaxTrees = maxTypes * (MaxRouted*2 + 1)
	// defaultRetain lets a subscriber be away over a weekend or a holiday. In the first release it was formerRetain.
	defaultRetain = 7 * 24 * time.Hour
	formerRetain  = time.Hour
	// MaxRetain is the longest that a type's events may be kept.
	MaxRetain = 366 * 24 * time.Hour
)

var (
	typeName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_.-]{0,63}$`)
	// attributeName leaves the length to its caller. A count in the pattern would copy
	// the Unicode tables for each repeat, at the start of every command.
	attributeName = regexp.MustCompile(`^[\pL_][\pL\pN_]*$`)
	keywords      = []string{"and", "or", "not", "in", "between", "starts_with", "ends_with", "true", "false"}

	// knownKeys lists the settings at each depth of the file that has any.
	knownKeys = map[int][]string{
		0: {"types"},
		2: {"retain", "forwarders", "attributes"},
		4: {"type", "use", "field", "required", "min", "max", "step", "match", "depth", "separator", "layout"},
	}
)

type typeSpec struct {
	Retain     string                   `toml:"retain"`
	Forwarders string                   `toml:"forwarders"`
	Attributes map[string]attributeSpec `toml:"attributes"`
}

// Parse reads a schema. An error names the line or the key at fault.
func Parse(source string) (*Schema, error) {
	if len(source) > maxSourceBytes {
		return nil, fmt.Errorf("the schema has %d bytes; the limit is %d", len(source), maxSourceBytes)
	}
	if err := input.CheckTOML(source); err != nil {
		return nil, err
	}
	var file struct {
		Types map[string]typeSpec `toml:"types"`
	}
	meta, err := toml.Decode(source, &file)
	if err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), "toml: "))
	}
	if err := checkKeys(meta.Keys()); err != nil {
		return nil, err
	}
	names := namesUnder(meta, "types")
	switch {
	case len(names) == 0:
		return nil, errors.New("no event types; start with a table such as [types.quakes.attributes]")
	case len(names) > maxTypes:
		return nil, fmt.Errorf("%d types; the limit is %d", len(names), maxTypes)
	}
	s := &Schema{Source: source}
	for _, name := range names {
		t, err := buildType(name, file.Types[name], namesUnder(meta, "types", name, "attributes"))
		if err != nil {
			return nil, err
		}
		s.Types = append(s.Types, t)
	}
	return s, nil
}

func checkKeys(keys []toml.Key) error {
	for _, key := range keys {
		for depth, part := range key {
			if known, ok := knownKeys[depth]; ok && !slices.Contains(known, part) {
				return fmt.Errorf("%s: unknown setting %q; %s", key[:depth+1], part, input.Suggest(part, known))
			}
		}
	}
	return nil
}

// namesUnder returns the keys of a table in the order of the file.
func namesUnder(meta toml.MetaData, table ...string) []string {
	var names []string
	seen := map[string]bool{}
	for _, key := range meta.Keys() {
		if len(key) > len(table) && slices.Equal(key[:len(table)], table) && !seen[key[len(table)]] {
			seen[key[len(table)]] = true
			names = append(names, key[len(table)])
		}
	}
	return names
}

func buildType(name string, spec typeSpec, attributes []string) (*Type, error) {
	place := toml.Key{"types", name}
	t := &Type{Name: name, Retain: defaultRetain, byName: map[string]*Attribute{}, byField: map[string]*Attribute{}}
	if err := t.configure(spec); err != nil {
		return nil, fmt.Errorf("%s: %w", place, err)
	}
	routed := 0
	for _, name := range attributes {
		a, err := spec.Attributes[name].build(name)
		if err == nil {
			err = t.add(a)
		}
		if err != nil {
			return nil, fmt.Errorf("%s.attributes.%s: %w", place, toml.Key{name}, err)
		}
		if a.Use != Filter {
			routed++
		}
	}
	if routed > MaxRouted {
		return nil, fmt.Errorf(`%s: %d attributes are "access" or "route"; the limit is %d, so give the others use = "filter"`,
			place, routed, MaxRouted)
	}
	return t, nil
}

// CheckTypeName refuses what cannot be the name of a type.
func CheckTypeName(name string) error {
	if !typeName.MatchString(name) {
		return errors.New("a type's name is a letter and then up to 63 letters, digits, dots, dashes or underscores")
	}
	return nil
}

func (t *Type) configure(spec typeSpec) error {
	if err := CheckTypeName(t.Name); err != nil {
		return err
	}
	if len(spec.Attributes) > MaxAttributes {
		return fmt.Errorf("%d attributes; the limit is %d", len(spec.Attributes), MaxAttributes)
	}
	if spec.Retain != "" {
		retain, err := input.ParseDuration(spec.Retain)
		if err != nil || retain <= 0 {
			return fmt.Errorf(`retain = %q is not a positive duration such as "90m", "72h" or "7d"`, spec.Retain)
		}
		if retain > MaxRetain {
			return fmt.Errorf(`retain = %q is over the limit of a year, "%dh"`, spec.Retain, MaxRetain/time.Hour)
		}
		t.Retain, t.retainStated = retain, true
	}
	forwarders, err := oneOf("forwarders", spec.Forwarders, "members", "members", "relays")
	t.RelaysOnly = forwarders == "relays"
	return err
}

func (t *Type) add(a *Attribute) error {
	if other := t.byField[a.Field]; other != nil {
		return fmt.Errorf("attribute %q already reads the field %q", other.Name, a.Field)
	}
	a.Index = len(t.Attributes)
	t.Attributes = append(t.Attributes, a)
	t.byName[a.Name], t.byField[a.Field] = a, a
	return nil
}

// oneOf checks a setting against its choices. The empty string means fallback.
func oneOf(setting, value, fallback string, choices ...string) (string, error) {
	switch {
	case value == "" && fallback == "":
		return "", fmt.Errorf("%s is missing; choose from %s", setting, strings.Join(choices, ", "))
	case value == "":
		return fallback, nil
	case slices.Contains(choices, value):
		return value, nil
	}
	return "", fmt.Errorf("unknown %s %q; %s", setting, value, input.Suggest(value, choices))
}
