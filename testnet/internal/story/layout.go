package story

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// maxValue is the largest value of an event's attribute v. Its attribute w is its ID modulo 3.
const maxValue = 7

// sites are the values of the attribute site, which events take in turn.
var sites = []string{"a/b", "a/c", "b/b", "a"}

// A Layout has the settings of the attributes, which are the same in every type. In the zero Layout v is an access
// attribute with a cell for each value, w only filters, and there is no other.
type Layout struct {
	V, W, Site string
	// Spare adds an attribute that no grant or filter names, so that it can be retired. It comes first, and so has the
	// first tree.
	Spare      bool
	RelaysOnly bool
}

func (l Layout) schema(types []Type) string {
	var text strings.Builder
	for _, t := range types {
		fmt.Fprintf(&text, "[types.%s]\nretain = \"%ds\"\n", t.Name, t.Retain/time.Second)
		if l.RelaysOnly {
			fmt.Fprintln(&text, `forwarders = "relays"`)
		}
		fmt.Fprintf(&text, "[types.%s.attributes]\n", t.Name)
		if l.Spare {
			fmt.Fprintln(&text, `spare = { type = "boolean" }`)
		}
		fmt.Fprintf(&text, "v = { type = \"integer\", %s }\n", cmp.Or(l.V, fmt.Sprint("min = 0, max = ", maxValue)))
		fmt.Fprintf(&text, "w = { type = \"integer\", %s }\n", cmp.Or(l.W, `use = "filter"`))
		if l.Site != "" {
			fmt.Fprintf(&text, "site = { type = \"string\", separator = \"/\", %s }\n", l.Site)
		}
	}
	return text.String()
}
