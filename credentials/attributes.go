package credentials

import (
	"maps"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Attributes are what the authority says about a member, such as its roles. A
// name may have several values.
type Attributes map[string][]string

// Equal reports whether both have the same values, in the same order.
func (attributes Attributes) Equal(other Attributes) bool {
	return maps.EqualFunc(attributes, other, slices.Equal)
}

// AttributesFrom decodes attributes. None give nil.
func AttributesFrom(encoded []*wire.Attribute) (attributes Attributes) {
	for _, a := range encoded {
		if attributes == nil {
			attributes = Attributes{}
		}
		attributes[a.GetName()] = append(attributes[a.GetName()], a.GetValue())
	}
	return attributes
}

// Wire encodes the attributes, in a fixed order.
func (attributes Attributes) Wire() (encoded []*wire.Attribute) {
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		for _, value := range slices.Sorted(slices.Values(attributes[name])) {
			encoded = append(encoded, &wire.Attribute{Name: name, Value: value})
		}
	}
	return encoded
}
