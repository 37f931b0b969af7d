package api

import (
	"encoding/json"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// Schema is a network's event types, with every default filled in.
type Schema struct {
	Types map[string]Type `json:"types"`
	// Source is the TOML that the key server was given.
	Source string `json:"source"`
	// RetiredTypes are in neither. Only a node lists them.
	RetiredTypes []string `json:"retired_types,omitempty"`
}

// Type is one event type. Its keys are those of the TOML.
type Type struct {
	Retain     string               `json:"retain"`
	Forwarders string               `json:"forwarders"`
	Attributes map[string]Attribute `json:"attributes"`
}

// Attribute is one attribute of a type. Its keys are those of the TOML.
type Attribute struct {
	Type      string          `json:"type"`
	Use       string          `json:"use"`
	Field     string          `json:"field"`
	Required  bool            `json:"required"`
	Min       json.RawMessage `json:"min,omitempty"`
	Max       json.RawMessage `json:"max,omitempty"`
	Step      json.RawMessage `json:"step,omitempty"`
	Match     []string        `json:"match,omitempty"`
	Depth     int             `json:"depth,omitempty"`
	Separator string          `json:"separator,omitempty"`
	Layout    string          `json:"layout,omitempty"`
}

// SchemaOf describes a parsed schema.
func SchemaOf(s *schema.Schema) Schema {
	described := Schema{Types: map[string]Type{}, Source: s.Source}
	for _, t := range s.Types {
		typ := Type{Retain: t.Retain.String(), Forwarders: "members", Attributes: map[string]Attribute{}}
		if t.RelaysOnly {
			typ.Forwarders = "relays"
		}
		for _, a := range t.Attributes {
			typ.Attributes[a.Name] = attributeOf(a)
		}
		described.Types[t.Name] = typ
	}
	return described
}

func attributeOf(a *schema.Attribute) Attribute {
	described := Attribute{
		Type: string(a.Kind), Use: string(a.Use), Field: a.Field, Required: a.Required,
		Depth: a.Depth, Separator: a.Separator, Layout: a.Layout,
	}
	if a.Kind != schema.Boolean && a.Cells > 0 {
		setting := func(text string) json.RawMessage {
			if a.Kind == schema.Time {
				text = `"` + text + `"`
			}
			return json.RawMessage(text)
		}
		described.Min, described.Max, described.Step = setting(a.Format(a.Min)), setting(a.Format(a.Max)), setting(a.FormatStep())
	}
	if a.Kind == schema.String {
		described.Match = []string{"exact"}
	}
	if a.Prefix {
		described.Match = append(described.Match, "prefix")
	}
	if a.Suffix {
		described.Match = append(described.Match, "suffix")
	}
	return described
}
