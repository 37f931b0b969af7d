package schema

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/shopspring/decimal"
)

const day = 24 * 60 * 60

// clockPattern is what may follow a date: a time of day, and then an offset.
const clockPattern = `(?:(?:[Tt]|,? +)(?P<h>\d\d?):?(?P<m>\d\d)(?::?(?P<s>\d\d)(?:[.,](?P<f>\d{1,18}))?)?` +
	`(?: ?(?P<half>[AaPp])[Mm])? ?(?P<zone>[Zz]|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?$`

var (
	isoTimes = []*regexp.Regexp{
		regexp.MustCompile(`^(?P<Y>\d{4})[-/](?P<M>\d\d?)[-/](?P<D>\d\d?)` + clockPattern),
		regexp.MustCompile(`^(?P<Y>\d{4})(?P<M>\d\d)(?P<D>\d\d)` + clockPattern),
	}
	yearLast = regexp.MustCompile(`^\d\d?([-./])\d\d?[-./]\d{4}\b`)
	// layouts holds the forms of date that a schema has to ask for.
	layouts = func() map[string]*regexp.Regexp {
		patterns := map[string]*regexp.Regexp{}
		parts := strings.NewReplacer("DD", `(?P<D>\d\d?)`, "MM", `(?P<M>\d\d?)`, "YYYY", `(?P<Y>\d{4})`, ".", `\.`)
		for _, mark := range []string{".", "/", "-"} {
			for _, layout := range layoutsWith(mark) {
				patterns[layout] = regexp.MustCompile("^" + parts.Replace(layout) + clockPattern)
			}
		}
		return patterns
	}()
	// roundSeconds are the default steps below a day.
	roundSeconds = []int64{1, 5, 15, 60, 5 * 60, 15 * 60, 3600, 3 * 3600, 6 * 3600, 12 * 3600}
)

func layoutsWith(mark string) []string {
	return []string{"DD" + mark + "MM" + mark + "YYYY", "MM" + mark + "DD" + mark + "YYYY"}
}

// LayoutsFor returns the two layouts that a date such as 01/02/2024 could have,
// and none for any other text.
func LayoutsFor(text string) []string {
	if found := yearLast.FindStringSubmatch(text); found != nil {
		return layoutsWith(found[1])
	}
	return nil
}

// parseTime reads ISO 8601, or the layout if there is one. The value's Number is
// seconds since 1970. Its Text is spelt as in RFC 3339, but gains no time of day
// or offset that the text lacked.
func parseTime(text, layout string) (Value, error) {
	for _, pattern := range []*regexp.Regexp{isoTimes[0], isoTimes[1], layouts[layout]} {
		if pattern == nil {
			continue
		}
		if found := pattern.FindStringSubmatch(text); found != nil {
			v, ok := timeOf(func(name string) string { return found[pattern.SubexpIndex(name)] })
			if !ok {
				return Value{}, fmt.Errorf("%.40q is not a date and time that exists", text)
			}
			return v, nil
		}
	}
	if layout != "" {
		return Value{}, fmt.Errorf("%.40q is not a time: write it like 2024-01-31T14:30:00Z, or with the date as %s", text, layout)
	}
	if choices := LayoutsFor(text); choices != nil {
		return Value{}, fmt.Errorf("%.40q could have the day or the month first: write it like 2024-01-31, "+
			"or give the attribute layout = %q or %q in the schema", text, choices[0], choices[1])
	}
	return Value{}, fmt.Errorf("%.40q is not a time: write it like 2024-01-31 or 2024-01-31T14:30:00Z", text)
}

func timeOf(part func(name string) string) (v Value, ok bool) {
	n := func(name string) int {
		i, _ := strconv.Atoi(part(name)) // It is a few digits, or absent.
		return i
	}
	hour := n("h")
	if half := strings.ToLower(part("half")); half != "" {
		if hour < 1 || hour > 12 {
			return Value{}, false
		}
		hour %= 12
		if half == "p" {
			hour += 12
		}
	}
	text := fmt.Sprintf("%04d-%02d-%02d", n("Y"), n("M"), n("D"))
	clock, zone := fmt.Sprintf("T%02d:%02d:%02d", hour, n("m"), n("s")), offsetOf(part("zone"))
	// Seconds since 1970 have no place for a leap second, which ends a day in UTC.
	// It counts as the second before it, so that it stays within its day.
	counted, leap := strings.CutSuffix(clock, ":60")
	if leap {
		counted += ":59"
	}
	at, err := time.Parse(time.RFC3339, text+counted+cmp.Or(zone, "Z"))
	if err != nil || leap && (at.Unix()+1)%day != 0 {
		return Value{}, false
	}
	seconds := decimal.NewFromInt(at.Unix())
	if digits := part("f"); digits != "" {
		fraction, _ := strconv.ParseInt(digits, 10, 64) // The pattern allows no more digits than fit.
		clock, seconds = clock+"."+digits, seconds.Add(decimal.New(fraction, -int32(len(digits))))
	}
	if part("h") != "" {
		text += clock + zone
	}
	return Value{Present: true, Text: text, wide: &seconds}, true
}

// offsetOf spells a zone as RFC 3339 does.
func offsetOf(zone string) string {
	if zone == "" {
		return ""
	}
	digits := (strings.ReplaceAll(zone[1:], ":", "") + "0000")[:4]
	if zone[0] != '+' && zone[0] != '-' || digits == "0000" {
		return "Z"
	}
	return zone[:1] + digits[:2] + ":" + digits[2:]
}

// Format writes a number as users know the attribute's values: for a time, as a
// date, and in UTC.
func (a *Attribute) Format(n decimal.Decimal) string {
	if a.Kind != Time {
		return n.String()
	}
	whole := n.Floor()
	at := time.Unix(whole.IntPart(), 0).UTC()
	if n.IsInteger() && whole.IntPart()%day == 0 {
		return at.Format(time.DateOnly)
	}
	return at.Format("2006-01-02T15:04:05") + strings.TrimPrefix(n.Sub(whole).String(), "0") + "Z"
}

// FormatStep writes the width of a cell as a schema does, without quotes.
func (a *Attribute) FormatStep() string { return a.formatStep(a.Step) }

func (a *Attribute) formatStep(step decimal.Decimal) string {
	if a.Kind != Time {
		return step.String()
	}
	for i, size := range []int64{day, 3600, 60} {
		if count, rest := step.QuoRem(decimal.NewFromInt(size), 0); rest.IsZero() {
			return count.String() + "dhm"[i:i+1]
		}
	}
	return step.String() + "s"
}

// parseStep reads a duration, which may be in days, as seconds.
func parseStep(text string) (decimal.Decimal, error) {
	if count, ok := strings.CutSuffix(text, "d"); ok {
		if days, err := strconv.ParseInt(count, 10, 32); err == nil {
			return decimal.NewFromInt(days * day), nil
		}
	}
	d, err := time.ParseDuration(text)
	if err != nil || d%time.Second != 0 {
		return decimal.Zero, errors.New(`expected whole seconds, minutes, hours or days, such as "15m" or "7d"`)
	}
	return decimal.NewFromInt(int64(d / time.Second)), nil
}

// roundDuration is roundStep for a time.
func (a *Attribute) roundDuration() decimal.Decimal {
	for _, seconds := range roundSeconds {
		if step := decimal.NewFromInt(seconds); a.fewCellsAt(step) {
			return step
		}
	}
	for days := int64(1); ; days *= 10 {
		for _, digit := range []int64{1, 2, 5} {
			if step := decimal.NewFromInt(digit * days * day); a.fewCellsAt(step) {
				return step
			}
		}
	}
}
