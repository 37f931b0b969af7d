package records

import (
	"bytes"
	"cmp"
	"fmt"
	"math/bits"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

const (
	// maxMetadata is how many values beside an array are too few to make a document an event.
	maxMetadata = 10
	// sampledElements is how many objects of an array are searched for a type's fields.
	sampledElements = 8
)

// shellWord matches what needs no quotes on a command line.
var shellWord = regexp.MustCompile(`^[\pL\d_.:@-]+$`)

func errWrapper(path string) error {
	if !shellWord.MatchString(path) {
		quoted := strconv.Quote(path) // This keeps control characters off the terminal.
		path = "'" + strings.ReplaceAll(quoted[1:len(quoted)-1], "'", `'\''`) + "'"
	}
	return fmt.Errorf("the document seems only to wrap its records: give --records %s for an event from each, "+
		"or --records . if the document is one event", path)
}

// wrappedArray returns the path of the array of records that a document only
// wraps, or "" if the document is an event. The type tells them apart best: an
// order has the type's fields itself, while a page of results has them in its
// array. t may be nil. alone says that the input has no other document.
func wrappedArray(document []byte, t *schema.Type, alone bool) string {
	// Most events have no array at all, and need not be parsed.
	_, rest, _ := bytes.Cut(document, []byte("["))
	if !bytes.HasPrefix(rest, []byte("]")) && !bytes.Contains(rest, []byte("{")) {
		return ""
	}
	parsed := gjson.ParseBytes(document)
	own := fieldsIn(parsed, "", t)
	if own != 0 && bits.OnesCount64(own) == len(t.Attributes) {
		return ""
	}
	c := contents{typ: t}
	c.add(parsed, "", maxNesting)
	switch {
	case c.best.path == "":
		return ""
	case c.best.fields != own && c.best.fields&own == own:
		// The array has every field that the document has, and more.
	case own != 0:
		return ""
	case c.values == 0:
		// The document holds nothing else.
	case !alone || c.best.size == len("[]") || c.values > maxMetadata && 2*c.best.size < len(document):
		return ""
	}
	return c.best.path
}

// contents is what a document holds, down through its nested objects.
type contents struct {
	typ *schema.Type
	// best is the array of objects that has the most of the type's fields, or else the largest.
	best objectArray
	// values counts all that is not in such an array.
	values int
}

type objectArray struct {
	path   string
	fields uint64
	size   int
}

func (c *contents) add(object gjson.Result, prefix string, depth int) {
	for key, value := range object.ForEach {
		switch {
		case len(prefix)+len(key.Str) > maxKey:
			c.values++
		case value.IsObject() && depth > 1:
			c.add(value, prefix+key.Str+".", depth-1)
		case holdsObjects(value):
			c.addArray(value, prefix+key.Str)
		default:
			c.values++
		}
	}
}

// holdsObjects reports whether a value is an array that is empty or starts with an object.
func holdsObjects(value gjson.Result) bool {
	return value.Raw == "[]" || value.IsArray() && strings.HasPrefix(strings.TrimLeft(value.Raw[1:], jsonSpace), "{")
}

func (c *contents) addArray(array gjson.Result, path string) {
	found := objectArray{path: path, size: len(array.Raw)}
	for index, element := range array.ForEach {
		if index.Int() == sampledElements {
			break
		}
		found.fields |= fieldsIn(element, "", c.typ)
	}
	if cmp.Or(bits.OnesCount64(found.fields)-bits.OnesCount64(c.best.fields), found.size-c.best.size) > 0 {
		c.best = found
	}
}

// fieldsIn returns a bit for each attribute of t whose field is in an object or
// array. t may be nil.
func fieldsIn(within gjson.Result, prefix string, t *schema.Type) (fields uint64) {
	if t == nil || within.Type != gjson.JSON {
		return 0
	}
	for key, value := range within.ForEach {
		name := prefix + key.String()
		leadsOn := func(a *schema.Attribute) bool { return strings.HasPrefix(a.Field, name+".") }
		switch a := t.ByField(name); {
		case value.Type != gjson.JSON && a != nil:
			fields |= 1 << a.Index
		case value.Type == gjson.JSON && slices.ContainsFunc(t.Attributes, leadsOn):
			fields |= fieldsIn(value, name+".", t)
		}
	}
	return fields
}
