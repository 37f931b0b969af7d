package wire

import (
	"fmt"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A part is a message within a message, or an element of a list. An empty one
// takes two bytes on the wire and up to a hundred times that once it is decoded,
// so a message's size alone does not bound its memory.
const (
	freeParts    = 1 << 15
	bytesPerPart = 32
)

// checkParts refuses a message that has far more parts than any honest one of
// its size. It does not look into one that is too short for that.
func checkParts(b []byte, m proto.Message) error {
	limit := freeParts + len(b)/bytesPerPart
	if len(b)/2 > limit && layoutOf(m.ProtoReflect().Descriptor()).count(b) > limit {
		return fmt.Errorf("%w: over %d parts in %d bytes", ErrOversized, limit, len(b))
	}
	return nil
}

// A layout says, by their numbers, which of a message's fields are parts. It is
// empty for a message without any, such as an event, which is then passed over.
type layout []struct {
	isPart bool
	inner  layout
}

var layouts sync.Map // of descriptors

// layoutOf comes to an end because no message contains its own kind.
func layoutOf(message protoreflect.MessageDescriptor) (l layout) {
	if known, ok := layouts.Load(message); ok {
		return known.(layout)
	}
	for fields, i := message.Fields(), 0; i < fields.Len(); i++ {
		field := fields.Get(i)
		if field.Message() == nil && !field.IsList() {
			continue
		}
		l = append(l, make(layout, max(0, int(field.Number())+1-len(l)))...)
		l[field.Number()].isPart = true
		if field.Message() != nil {
			l[field.Number()].inner = layoutOf(field.Message())
		}
	}
	layouts.Store(message, l)
	return l
}

// count stops where b is malformed, as the decoder will.
func (l layout) count(b []byte) (parts int) {
	for len(l) > 0 && len(b) > 0 {
		number, kind, size := protowire.ConsumeTag(b)
		if size < 0 {
			break
		}
		b = b[size:]
		if kind == protowire.BytesType && int(number) < len(l) && l[number].isPart {
			var part []byte
			part, size = protowire.ConsumeBytes(b)
			parts += 1 + l[number].inner.count(part)
		} else {
			size = protowire.ConsumeFieldValue(number, kind, b)
		}
		if size < 0 {
			break
		}
		b = b[size:]
	}
	return parts
}
