package policyfile

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// allRetained is the since of a grant that opens all of the past.
const allRetained = "all"

// A value is whatever TOML has at a place. Its content is nil if the file has nothing there.
type value struct {
	place   Place
	content any
}

// at returns the value of a key in a table.
func (v value) at(key string) value {
	table, _ := v.content.(map[string]any)
	return value{v.place.In(key), table[key]}
}

// elements returns those of an array. Any other value stands for an array of itself alone.
func (v value) elements() []value {
	switch array := v.content.(type) {
	case nil:
		return nil
	case []any:
		return elementsOf(v.place, array)
	case []map[string]any:
		return elementsOf(v.place, array)
	}
	return []value{v}
}

func elementsOf[T any](place Place, array []T) (elements []value) {
	for i, content := range array {
		elements = append(elements, value{place.In(strconv.Itoa(i)), content})
	}
	return elements
}

// name returns the key under which the value stands, or its array does.
func (v value) name() string {
	for _, key := range slices.Backward(v.place) {
		if _, err := strconv.Atoi(key); err != nil {
			return key
		}
	}
	return ""
}

// A reader converts values, and keeps the first mistake that it meets. After one, its results mean nothing.
type reader struct {
	err   error
	place Place
}

// check reports whether err is nil, and otherwise blames a value for it.
func (r *reader) check(v value, err error) bool {
	if r.err == nil && err != nil {
		r.err, r.place = err, v.place
	}
	return err == nil
}

func (r *reader) fail(v value, format string, args ...any) { r.check(v, fmt.Errorf(format, args...)) }

// keys returns those of a table, sorted.
func (r *reader) keys(v value) []string {
	table, ok := v.content.(map[string]any)
	if !ok && v.content != nil {
		r.fail(v, "%.80q must be a table; `hedgerow keyserver apply --help` shows the file's form", v.name())
	}
	return slices.Sorted(maps.Keys(table))
}

// checkKeys refuses any but the known keys of a table. A mistyped one would otherwise grant, or take away, in silence.
func (r *reader) checkKeys(v value, known ...string) {
	for _, key := range r.keys(v) {
		if slices.Contains(known, key) {
			continue
		}
		advice := input.Suggest(key, known)
		if _, table := v.at(key).content.(map[string]any); table && len(v.place) == 2 && v.place[0] == "members" {
			if !strings.HasSuffix(advice, "?") {
				advice += "."
			}
			advice += fmt.Sprintf(" A name with a dot needs quotes, as in [members.%q]", v.place[1]+"."+key)
		}
		r.fail(v.at(key), "unknown key %.80q; %s", key, advice)
	}
}

func (r *reader) text(v value) string {
	text, ok := v.content.(string)
	if !ok && v.content != nil {
		r.fail(v, "%s takes text, in quotes", v.name())
	}
	return text
}

func (r *reader) boolean(v value) bool {
	set, ok := v.content.(bool)
	if !ok && v.content != nil {
		r.fail(v, "%s takes true or false, without quotes", v.name())
	}
	return set
}

// date reads a since or an until, in quotes or not. It takes no duration, which would mean another time at each apply.
func (r *reader) date(v value) (at time.Time) {
	switch content := v.content.(type) {
	case nil:
		return at
	case time.Time:
		at = content
		// The decoder gives a date or time without an offset that of this machine, in a zone named for its kind.
		switch content.Location().String() {
		case "date-local", "datetime-local":
			_, offset := content.Zone()
			at = content.Add(time.Duration(offset) * time.Second)
		case "time-local":
			at = time.Time{}
		}
	case string:
		if at, _ = input.ParseDate(content); content == allRetained && v.name() == "since" {
			at = policy.Beginning
		}
	}
	if at.IsZero() {
		r.fail(v, `%s takes a date such as 2031-06-30 (its start, in UTC) or a time such as 2031-06-30T17:00:00+02:00; `+
			`since also takes %q`, v.name(), allRetained)
	}
	return at.UTC()
}
