package records

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// A look is what a cell seems to be, when no schema says.
type look int

const (
	blankLook look = iota
	wordLook
	numberLook
	// figureLook is that of dates, addresses, truth values and the like.
	figureLook
)

func lookOf(cell string) look {
	cell = strings.TrimSpace(cell)
	if isMissing(cell) {
		return blankLook
	}
	if _, _, err := readings(cell, ""); err == nil {
		return numberLook
	}
	_, notTime := (&schema.Attribute{Kind: schema.Time}).ParseLiteral(cell)
	_, notBoolean := (&schema.Attribute{Kind: schema.Boolean}).ParseLiteral(cell)
	if notTime == nil || notBoolean == nil || schema.LayoutsFor(cell) != nil ||
		strings.ContainsFunc(cell, unicode.IsDigit) && !strings.ContainsFunc(cell, unicode.IsLetter) {
		return figureLook
	}
	return wordLook
}

func isFigure(cell string) bool { return lookOf(cell) >= numberLook }

func sameLook(a, b string) bool { return lookOf(a) == lookOf(b) }

var (
	// placeholder matches the words that stand among numbers where there is none to
	// give. Unlike those of isMissing they stay text, since each says something.
	placeholder = regexp.MustCompile(`(?i)^([<>\\?].*|#.*[!?]|[-+]?inf(inity)?|n[./]?[acdmr]\.?|b[dq]l|lo[dq]|trace|tb[acd]|` +
		`none|nil|undefined|unknown|unk|missing|absent|empty|invalid|pending|offline|err(or)?|fail(ed)?|timeout|no (data|value)|not .*)$`)
	year       = regexp.MustCompile(`^(19|20)\d\d$`)
	fourDigits = regexp.MustCompile(`^\s*\d{4}\s*$`)

	letter, letterRun, digitRun = regexp.MustCompile(`\pL`), regexp.MustCompile(`\pL+`), regexp.MustCompile(`\d+`)
)

// resembles reports whether two cells are the same word, both email addresses, or
// codes of one form. The form counts each match of letters as one, so with letterRun
// A17 resembles web2, and with letter it only resembles the likes of B2.
func resembles(a, b string, letters *regexp.Regexp) bool {
	a, b = strings.TrimSpace(a), strings.TrimSpace(b)
	form := func(code string) string { return digitRun.ReplaceAllString(letters.ReplaceAllString(code, "a"), "0") }
	return a == b || strings.Index(a, "@") > 0 && strings.Index(b, "@") > 0 ||
		strings.ContainsFunc(b, unicode.IsDigit) && form(a) == form(b)
}

// inSeries reports whether a row has a cell that differs from this one only in its
// digits, as the headings Q1 and Q2 do.
func inSeries(cell string, row []string) bool {
	stem := func(text string) string { return digitRun.ReplaceAllString(strings.TrimSpace(text), "0") }
	return slices.ContainsFunc(row, func(other string) bool { return other != cell && stem(other) == stem(cell) })
}
