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

// recordsAdvice names the two flags that settle whether a document is a wrapper.
func recordsAdvice(path string) string {
	if !shellWord.MatchString(path) {
		quoted := strconv.Quote(path) // This keeps control characters off the terminal.
		path = "'" + strings.ReplaceAll(quoted[1:len(quoted)-1], "'", `'\''`) + "'"
	}
	return fmt.Sprintf("give --records %s for an event from each, or --records . if the document is one event", path)
}

// A wrapperCheck tells the events of one input from documents that only wrap an
// array of events. The type tells them apart best: an order has the type's fields
// itself, while a page of results has them in its array.
type wrapperCheck struct {
	// typ may be nil.
	typ  *schema.Type
	note func(format string, args ...any)
	// hadFields says that a document has had one of the type's fields itself, which
	// shows that the documents of this input are its events.
	hadFields bool
	// doubt is how many more documents have looked like wrappers than like events.
	doubt int
	noted bool
}

// preview looks for the type's fields in documents that are yet to be checked.
func (w *wrapperCheck) preview(documents []byte) {
	gjson.ForEachLine(string(documents), func(document gjson.Result) bool {
		w.hadFields = fieldsIn(document, "", w.typ) != 0
		return !w.hadFields
	})
}

// check refuses a document that is surely a wrapper, and gives one note if the
// input's documents may be. alone says that the input has no other document.
func (w *wrapperCheck) check(line int, document []byte, alone bool) error {
	// Most events have no array of objects, and need not be parsed once hadFields is settled.
	_, rest, _ := bytes.Cut(document, []byte("["))
	if !bytes.Contains(rest, []byte("{")) && (w.hadFields || w.typ == nil) {
		w.doubt--
		return nil
	}
	parsed := gjson.ParseBytes(document)
	own := fieldsIn(parsed, "", w.typ)
	w.hadFields = w.hadFields || own != 0
	c := contents{typ: w.typ}
	c.add(parsed, "", maxNesting)
	array := c.best
	hasMoreFields := array.fields != own && array.fields&own == own
	fieldless := own == 0 && array.path != ""
	isMost := 2*array.size >= len(document) || array.values >= c.values
	if hasMoreFields && (alone || !w.hadFields) || fieldless && alone && (isMost || c.values <= maxMetadata) {
		return fmt.Errorf("the document seems only to wrap its records: %s", recordsAdvice(array.path))
	}
	if fieldless && isMost {
		w.doubt++
	} else {
		w.doubt--
	}
	if !w.noted && (hasMoreFields || w.doubt > 0) {
		w.noted = true
		w.note("line %d is taken as one event, though it may only wrap its records: %s", line, recordsAdvice(array.path))
	}
	return nil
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
	// size is in bytes, and values counts the members of the sampled objects.
	size, values int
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

// holdsObjects reports whether a value is an array that starts with an object.
func holdsObjects(value gjson.Result) bool {
	return value.IsArray() && strings.HasPrefix(strings.TrimLeft(value.Raw[1:], jsonSpace), "{")
}

func (c *contents) addArray(array gjson.Result, path string) {
	found := objectArray{path: path, size: len(array.Raw)}
	for index, element := range array.ForEach {
		if index.Int() == sampledElements {
			break
		}
		found.fields |= fieldsIn(element, "", c.typ)
		for range element.ForEach {
			found.values++
		}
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
