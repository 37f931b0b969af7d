package records

import (
	"bytes"

	"github.com/tidwall/gjson"
)

const collectionType = "FeatureCollection"

// isCollection reports whether a document is a GeoJSON FeatureCollection. If only
// its start is given, the type may be yet to come, and the first feature decides.
func isCollection(document []byte, partial bool) bool {
	if !bytes.Contains(document, []byte(`"features"`)) {
		return false
	}
	parsed := gjson.ParseBytes(document)
	if kind := parsed.Get("type"); kind.Exists() || !partial {
		return kind.Str == collectionType && parsed.Get("features").IsArray()
	}
	return parsed.Get("features.0.type").Str == "Feature"
}

// A featureWatch recognises a FeatureCollection at the end of its first feature,
// so that the features can go out as they come.
type featureWatch struct {
	// inFeatures says that the array under the key "features" has begun.
	inFeatures, done bool
}

// showsCollection is given the document so far, whenever that ends directly
// inside the value of one of the document's keys.
func (w *featureWatch) showsCollection(start []byte) bool {
	switch last := len(start) - 1; {
	case w.done:
	case start[last] == '[':
		w.inFeatures = bytes.HasSuffix(bytes.TrimRight(start[:last], jsonSpace+":"), []byte(`"features"`))
	case start[last] == '}' && w.inFeatures:
		w.done = true
		return !mayBeEvent(start) && isCollection(start, true)
	}
	return false
}

// mayBeEvent reports whether the start of a document has no type yet, and has a
// key that GeoJSON does not define. Only the rest can tell what that one is.
func mayBeEvent(start []byte) bool {
	foreign := false
	for key := range gjson.ParseBytes(start).ForEach {
		switch key.Str {
		case "type":
			return false
		case "features", "bbox", "crs":
		default:
			foreign = true
		}
	}
	return foreign
}
