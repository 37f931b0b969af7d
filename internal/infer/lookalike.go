package infer

import "regexp"

// A lookalike is a kind of text that can be read as a number, and would be
// changed by that, at once or when a subscriber parses it.
type lookalike struct {
	// A column is of this kind if one of its cells matches some, another or the same
	// matches also, all match every, and none matches unless. Only some is needed.
	some, also, every, unless *regexp.Regexp
	// what finishes the sentence "It may be ...".
	what string
}

var (
	// quantity matches what no code has: a minus sign or a fraction.
	quantity = regexp.MustCompile(`^[-−]|[.,]\d`)
	// shortExponent and triples are rare enough among numbers not to fill a column.
	shortExponent = regexp.MustCompile(`^\de\d+$`)
	triples       = regexp.MustCompile(`^\d{3}( \d{3}|(,\d{3}){2,})$`)

	// versionField matches the headings under which 1.10 and 1.2.2024 are text.
	versionField = regexp.MustCompile(`(?i:(^|[^a-z])(version|ver|firmware))$|[a-z]Version$`)
)

var lookalikes = [...]lookalike{
	{some: regexp.MustCompile(`^[-+−]?0\d`), what: "a code, with its leading zeros"},
	// Most programs read a number into a float, which holds 15 digits for certain.
	{some: regexp.MustCompile(`^\d{16,}$`), what: "an id"},
	{some: regexp.MustCompile(`^\+[\d ]+$`), unless: quantity, what: "a phone number"},
	{some: regexp.MustCompile(`^(\d+E\d+|\d{2,}e\d+|\d+[.,])$`), unless: quantity, what: "a code"},
	{some: shortExponent, every: shortExponent, what: "a code"},
	{some: triples, every: triples, what: "a code or a list"},
	{
		some: regexp.MustCompile(`^\d{1,3}([ .]\d{3}){2,}$`),
		// Among amounts, some are negative, have a fraction, or are below a million.
		unless: regexp.MustCompile(`^[-−]|,| \d{3}\.|^\d{1,3}[ .]\d{3}$`),
		what:   "an address, a version or a phone number",
	},
	{
		// A program that writes the number 1.10 also writes 1.90, and not 1.9.
		some:  regexp.MustCompile(`\.10$`),
		also:  regexp.MustCompile(`\.\d$`),
		every: regexp.MustCompile(`^\d\d?(\.\d\d?)?$`),
		what:  "a version",
	},
}

// A resemblance is how far a column's cells have matched one lookalike.
type resemblance struct {
	// example is the first cell that matched some.
	example        string
	also, ruledOut bool
}

func (r *resemblance) add(l lookalike, cell string) {
	if r.ruledOut {
		return
	}
	r.ruledOut = l.every != nil && !l.every.MatchString(cell) || l.unless != nil && l.unless.MatchString(cell)
	r.also = r.also || l.also == nil || l.also.MatchString(cell)
	if r.example == "" && l.some.MatchString(cell) {
		r.example = excerptOf(cell)
	}
}

func (r *resemblance) holds() bool { return r.example != "" && r.also && !r.ruledOut }
