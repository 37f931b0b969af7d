package infer

import (
	"regexp"
	"strconv"
	"strings"
)

// A lookalike is a kind of text that can be read as a number, and would be
// changed by that, at once or when a subscriber parses it.
type lookalike struct {
	// A column is of this kind if one of its cells matches some, all match every, and
	// none matches unless. Only some is needed.
	some, every, unless *regexp.Regexp
	// what finishes the sentence "It may be ...".
	what string
}

const (
	// quantity matches what no code has: a minus sign or a fraction.
	quantity = `^[-−]|[.,]\d`
	// notRound matches a last group of three digits, unless it is the 000 of a round amount.
	notRound = `([1-9]\d\d|\d[1-9]\d|\d\d[1-9])$`
)

var (
	// shortExponent is rare enough among numbers not to fill a column.
	shortExponent = regexp.MustCompile(`^\d[eE]\d+$`)
	shortDecimal  = regexp.MustCompile(`^\d\d?\.\d\d?$`)

	// versionField matches the headings under which 1.10 and 1.2.2024 are text.
	versionField = regexp.MustCompile(`(?i:(^|[^a-z])(version|ver|firmware))$|[a-z]Version$`)
)

var lookalikes = [...]lookalike{
	{some: regexp.MustCompile(`^[-+−]?0\d`), what: "a code, with its leading zeros"},
	// Most programs read a number into a float, which is exact up to 2^53, just over 9e15.
	{some: regexp.MustCompile(`^(9\d{15}|\d{17,})$`), what: "an id"},
	{some: regexp.MustCompile(`^\+( ?\d){7,}$`), unless: regexp.MustCompile(quantity), what: "a phone number"},
	// Differences have a plus sign too, but some of them are zero or less.
	{some: regexp.MustCompile(`^\+[\d ]+$`), unless: regexp.MustCompile(quantity + `|^\+?0$`), what: "a dialling code"},
	{some: regexp.MustCompile(`^(\d{2,}[eE]\d+|\d+[.,])$`), unless: regexp.MustCompile(quantity), what: "a code"},
	{some: shortExponent, every: shortExponent, what: "a code"},
	{
		some:  regexp.MustCompile(notRound),
		every: regexp.MustCompile(`^\d{3}( \d{3}|(,\d{3}){2,})$`),
		// The numbers of a list are not padded with zeros.
		unless: regexp.MustCompile(`,0`),
		what:   "a code or a list",
	},
	{
		some: regexp.MustCompile(`^\d{1,3}([ .]\d{3})+[ .]` + notRound),
		// Among amounts, some are negative, have a fraction, or are below a million.
		unless: regexp.MustCompile(`^[-−]|,| \d{3}\.|^\d{1,3}[ .]\d{3}$`),
		what:   "an address, a version or a phone number",
	},
}

// A resemblance is how far a column's cells have matched one lookalike.
type resemblance struct {
	// example is the first cell that matched some.
	example  string
	ruledOut bool
}

func (r *resemblance) add(l lookalike, cell string) {
	if r.ruledOut {
		return
	}
	r.ruledOut = l.every != nil && !l.every.MatchString(cell) || l.unless != nil && l.unless.MatchString(cell)
	if r.example == "" && l.some.MatchString(cell) {
		r.example = excerptOf(cell)
	}
}

func (r *resemblance) holds() bool { return r.example != "" && !r.ruledOut }

// A versionResemblance looks for the likes of 1.9 and 1.10 among short decimals.
// Whoever writes the number 1.10 also writes 1.90.
type versionResemblance struct {
	resemblance
	// tens and units have the whole parts that have been followed by .10, and by one digit.
	tens, units [100]bool
}

func (r *versionResemblance) add(cell string) {
	r.ruledOut = r.ruledOut || !shortDecimal.MatchString(cell)
	if r.ruledOut {
		return
	}
	whole, fraction, _ := strings.Cut(cell, ".")
	major, _ := strconv.Atoi(whole) // It is one or two digits.
	r.tens[major], r.units[major] = r.tens[major] || fraction == "10", r.units[major] || len(fraction) == 1
	if r.tens[major] && r.units[major] {
		r.example = whole + ".10"
	}
}
