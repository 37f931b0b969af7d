package records

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/hedgerow-p2p/hedgerow/internal/input"
)

const (
	// maxKey is the longest key that a path can name.
	maxKey = 1024
	// maxHints is how many paths are remembered for the message about a wrong one.
	maxHints = 32
)

// An arrayReader reads the records of the array at a dotted path in one
// document. It holds no more than one of them, however large the document is.
type arrayReader struct {
	*scanner
	path string
	// start is the document's first line.
	start int
	// open has the objects and arrays along the path that have begun and not ended.
	open []container
	// found says that the path has led to an array.
	found bool
	// others are paths of objects and arrays that the path passes by.
	others []string
	// guessed says that the path was not given, but assumed for a FeatureCollection.
	guessed bool
	// kind is the value of the document's key "type".
	kind string
}

type container struct {
	isArray bool
	// rest is the part of the path that lies within it. It is empty for the array of records.
	rest string
	// index counts the elements that have been read.
	index int
}

// newArrayReader consumes the bracket that opens the document.
func newArrayReader(s *scanner, path string) *arrayReader {
	r := &arrayReader{scanner: s, path: path, start: s.line}
	r.enter(path)
	return r
}

func (r *arrayReader) enter(rest string) {
	r.open = append(r.open, container{isArray: r.take(1)[0] == '[', rest: rest})
	r.found = r.found || rest == ""
}

// next returns io.EOF at the end of the document.
func (r *arrayReader) next() (Record, error) {
	for len(r.open) > 0 {
		inner := &r.open[len(r.open)-1]
		c, ok := r.skip(jsonSpace + ",")
		switch {
		case !ok:
			return Record{}, r.broken()
		case inner.isArray && c == ']', !inner.isArray && c == '}':
			r.take(1)
			r.open = r.open[:len(r.open)-1]
		case inner.rest == "":
			return r.element()
		default:
			if !r.member(inner) {
				return Record{}, r.broken()
			}
		}
	}
	return Record{}, io.EOF
}

// member enters the next value in a container if the path goes through it, and
// consumes it otherwise. It reports whether the text was JSON.
func (r *arrayReader) member(inner *container) bool {
	key, ok := r.key(inner)
	if !ok {
		return false
	}
	c, _ := r.skip(jsonSpace)
	rest, onPath := strings.CutPrefix(inner.rest, key+".")
	switch {
	case key == inner.rest && c == '[':
		r.enter("")
		return true
	case onPath && rest != "" && (c == '[' || c == '{'):
		r.enter(rest)
		return true
	case key != inner.rest && (c == '[' || c == '{') && len(r.others) < maxHints:
		r.others = append(r.others, strings.TrimSuffix(r.path, inner.rest)+fmt.Sprintf("%.60s", key))
	}
	value, err := r.value(maxKey)
	if key == "type" && len(r.open) == 1 && err == nil {
		r.kind = gjson.ParseBytes(value).Str
	}
	return err == nil || errors.Is(err, errTooLarge)
}

// key consumes an object's next key and its colon. For an array it gives the index.
func (r *arrayReader) key(inner *container) (key string, ok bool) {
	if inner.isArray {
		inner.index++
		return strconv.Itoa(inner.index - 1), true
	}
	text, err := r.value(maxKey)
	switch {
	case err == nil && text[0] == '"':
		key = gjson.ParseBytes(text).Str
	case !errors.Is(err, errTooLarge):
		return "", false
	}
	if c, _ := r.skip(jsonSpace); c != ':' {
		return "", false
	}
	r.take(1)
	return key, true
}

// broken explains why the document cannot be followed any further.
func (r *arrayReader) broken() error {
	if _, more := r.peek(0); more {
		return fmt.Errorf("line %d: the document is not JSON here, so the rest of it cannot be read", r.line)
	}
	if r.failed() {
		return r.err
	}
	return fmt.Errorf("line %d: the input ends inside the document that starts on line %d", r.line, r.start)
}

// verdict returns an error if the document, now read, was not what the path assumed.
func (r *arrayReader) verdict() error {
	var err error
	switch {
	case r.guessed && r.kind != collectionType:
		err = fmt.Errorf("the document was read as GeoJSON, with one event for each feature, but its type is not %s: "+
			"give --records features if that was right, or --records . if it is one event", collectionType)
	case r.found:
		return nil
	case len(r.others) == 0:
		err = fmt.Errorf("--records %s leads to no array in this document", r.path)
	default:
		err = fmt.Errorf("--records %s leads to no array in this document; %s", r.path, input.Suggest(r.path, r.others))
	}
	return &Error{Line: r.start, Err: err}
}
