package schema

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// Readers disagree on which of two equal keys counts, so a second could hide
// from a grant.
var errTwice = errors.New("it appears twice")

// follow returns what a dotted path leads to in an object or array. A key may
// have dots of its own, and the longest that leads anywhere wins.
func follow(within gjson.Result, path string) (gjson.Result, error) {
	type branch struct {
		key   string
		value gjson.Result
	}
	var branches []branch
	isArray, index := within.IsArray(), 0
	for key, value := range within.ForEach {
		name := key.Str
		if isArray {
			name, index = strconv.Itoa(index), index+1
		}
		if rest, ok := strings.CutPrefix(path, name); !ok || rest != "" && rest[0] != '.' {
			continue
		}
		if slices.ContainsFunc(branches, func(b branch) bool { return b.key == name }) {
			return gjson.Result{}, errTwice
		}
		branches = append(branches, branch{name, value})
	}
	slices.SortFunc(branches, func(a, b branch) int { return len(b.key) - len(a.key) })
	for _, b := range branches {
		if b.key == path {
			return b.value, nil
		}
		if b.value.Type == gjson.JSON {
			if found, err := follow(b.value, path[len(b.key)+1:]); err != nil || found.Exists() {
				return found, err
			}
		}
	}
	return gjson.Result{}, nil
}
