package infer

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/BurntSushi/toml"
	"github.com/dustin/go-humanize/english"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

const (
	// maxListed is how many fields that are left out get a comment.
	maxListed    = 100
	commentWidth = 100
)

// A draft is a type in the making.
type draft struct {
	typ               string
	records           int
	attributes        []*attribute
	leftOut, warnings []string
}

type attribute struct {
	*column
	name string
	kind schema.Kind
	use  schema.Use
	grid grid
	// remark explains the kind, and reason the use.
	remark, reason string
}

func (d *draft) proposal() (Proposal, error) {
	p := Proposal{Warnings: d.warnings}
	var out strings.Builder
	comment(&out, fmt.Sprintf("Proposed from %s. Filters and grants may name every attribute, and events arrive whole. "+
		"Check each use, or choose with --access:", english.Plural(d.records, "record", "")))
	out.WriteString(`#   access  routes events; each level costs 4 bytes an event, and each distinct value or cell a
#           pairing in every epoch
#   filter  is tested on arrival, and costs nothing; publishers see the values that grants name
`)
	fmt.Fprintf(&out, "\n[%s]\n", toml.Key{"types", d.typ, "attributes"})
	for _, a := range d.attributes {
		out.WriteString("\n")
		comment(&out, strings.Join([]string{a.summary(d.records), a.remark, a.reason, a.cellsRemark()}, " "))
		fmt.Fprintf(&out, "%s = { %s }\n", toml.Key{a.name}, strings.Join(a.settings(), ", "))
		if a.kind == schema.String && a.remark != "" {
			p.Warnings = append(p.Warnings, a.name+": "+a.remark)
		}
	}
	if len(d.leftOut) > 0 {
		out.WriteString("\n# Left out:\n")
	}
	for _, line := range d.leftOut[:min(len(d.leftOut), maxListed)] {
		out.WriteString("#   " + line + "\n")
	}
	if more := len(d.leftOut) - maxListed; more > 0 {
		fmt.Fprintf(&out, "#   And %d more.\n", more)
	}
	p.TOML = out.String()
	_, err := schema.Parse(p.TOML)
	return p, err
}

func (a *attribute) settings() []string {
	settings := []string{fmt.Sprintf("type = %q", a.kind), fmt.Sprintf("use = %q", a.use)}
	if a.kind.Numeric() && a.use != schema.Filter {
		settings = append(settings, fmt.Sprintf("min = %s, max = %s, step = %s", a.grid.min, a.grid.max, a.grid.step))
	}
	if a.kind == schema.Time && a.use != schema.Filter {
		settings = append(settings, a.timeCells())
	}
	if a.kind == schema.Time && a.needsLayout {
		settings = append(settings, fmt.Sprintf("layout = %q", a.layouts[0]))
	}
	if a.field != a.name {
		line, _ := toml.Marshal(map[string]string{"field": a.field}) // A string always encodes.
		settings = append(settings, strings.TrimSpace(string(line)))
	}
	return settings
}

// summary says what the file holds.
func (a *attribute) summary(records int) string {
	text, missing := fmt.Sprintf("Such as %q", a.example.Text), records-a.values
	switch {
	case a.kind.Numeric() && a.least == a.most:
		text = "Always " + short(a.least)
	case a.kind == schema.Integer:
		text = fmt.Sprintf("Whole numbers from %s to %s", short(a.least), short(a.most))
	case a.kind == schema.Number:
		text = fmt.Sprintf("From %s to %s", short(a.least), short(a.most))
	case a.kind == schema.Boolean:
		text = "True or false"
	case a.kind == schema.String && a.isCategory():
		text = fmt.Sprintf("%d values, such as %q", len(a.distinct), slices.Min(slices.Collect(maps.Keys(a.distinct))))
	}
	if a.kind == schema.String {
		missing -= a.marks
	}
	if missing > 0 {
		text += fmt.Sprintf("; missing in %d", missing)
	}
	return text + "."
}

func (a *attribute) cellsRemark() string {
	if !a.kind.Numeric() || a.use == schema.Filter {
		return ""
	}
	if a.least < a.grid.min.InexactFloat64() || a.most > a.grid.max.InexactFloat64() {
		return fmt.Sprintf("Its %d cells span the bulk: outliers share an end cell, and filters stay exact.", a.grid.cells)
	}
	return fmt.Sprintf("It has %d cells.", a.grid.cells)
}

// short writes a number without the noise of a float's last digits.
func short(n float64) string {
	if n == math.Trunc(n) && math.Abs(n) < 1e15 {
		return strconv.FormatInt(int64(n), 10)
	}
	return strconv.FormatFloat(n, 'g', 10, 64)
}

// comment wraps text, which has no control characters, as a TOML comment.
func comment(out *strings.Builder, text string) {
	line := ""
	for word := range strings.FieldsSeq(text) {
		if line != "" && utf8.RuneCountInString(line+word) >= commentWidth {
			out.WriteString(line + "\n")
			line = ""
		}
		line = cmp.Or(line, "#") + " " + word
	}
	out.WriteString(line + "\n")
}
