package conformance

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A specimen is a message whose fields all have values that tell them apart.
type specimen struct {
	Message protoreflect.FullName `json:"message"`
	Bytes   blob                  `json:"bytes"`
	Fields  json.RawMessage       `json:"fields"`
}

func messageTypes() (types []protoreflect.MessageType) {
	protoregistry.GlobalTypes.RangeMessages(func(m protoreflect.MessageType) bool {
		if m.Descriptor().ParentFile().Package() == "hedgerow.v1" {
			types = append(types, m)
		}
		return true
	})
	slices.SortFunc(types, func(a, b protoreflect.MessageType) int {
		return strings.Compare(string(a.Descriptor().Name()), string(b.Descriptor().Name()))
	})
	return types
}

// specimens has one for each message, and another for each choice in a oneof.
func specimens() (all []specimen) {
	for _, typ := range messageTypes() {
		messages := []protoreflect.Message{typ.New()}
		for fields, i := typ.Descriptor().Fields(), 0; i < fields.Len(); i++ {
			m, field := messages[0], fields.Get(i)
			if field.ContainingOneof() != nil {
				m = typ.New()
				messages = append(messages, m)
			}
			if field.IsList() {
				list := m.Mutable(field).List()
				list.Append(valueFor(field, list.NewElement()))
			} else {
				m.Set(field, valueFor(field, m.NewField(field)))
			}
		}
		for _, m := range messages {
			fields := must(protojson.MarshalOptions{UseProtoNames: true}.Marshal(m.Interface()))
			all = append(all, specimen{typ.Descriptor().FullName(), wire.Marshal(m.Interface()), fields})
		}
	}
	return all
}

func valueFor(field protoreflect.FieldDescriptor, zero protoreflect.Value) protoreflect.Value {
	switch n := field.Number(); zero.Interface().(type) {
	case bool:
		return protoreflect.ValueOf(true)
	case protoreflect.EnumNumber:
		return protoreflect.ValueOfEnum(1)
	case uint32:
		return protoreflect.ValueOf(uint32(n) + 1000)
	case uint64:
		return protoreflect.ValueOf(uint64(n) + 1<<40)
	case int64:
		return protoreflect.ValueOf(-int64(n))
	case string:
		return protoreflect.ValueOf(string(field.Name()))
	case []byte:
		return protoreflect.ValueOf(fmt.Append(nil, field.Name()))
	}
	return zero
}

func TestEveryMessageKeepsItsFields(t *testing.T) {
	for _, s := range stored[[]specimen](t, "vectors/protobuf.json") {
		typ, err := protoregistry.GlobalTypes.FindMessageByName(s.Message)
		check(t, err)
		got, want := typ.New().Interface(), typ.New().Interface()
		check(t, wire.Unmarshal(s.Bytes, got))
		if err := protojson.Unmarshal(s.Fields, want); err != nil || !proto.Equal(got, want) {
			t.Errorf("%s decodes to {%v}, not to %s (%v)", s.Message, got, s.Fields, err)
		}
	}
}

// Any message that is read from a stream can be written, and read back the same.
func FuzzFraming(f *testing.F) {
	types := messageTypes()
	for _, s := range specimens() {
		m := must(protoregistry.GlobalTypes.FindMessageByName(s.Message)).New().Interface()
		check(f, wire.Unmarshal(s.Bytes, m))
		f.Add(uint8(slices.Index(types, m.ProtoReflect().Type())), framed(m))
	}
	f.Fuzz(func(t *testing.T, which uint8, stream []byte) {
		typ := types[int(which)%len(types)]
		m, again := typ.New().Interface(), typ.New().Interface()
		var err error
		bounded(t, len(stream), func() { err = wire.Read(bytes.NewReader(stream), m, wire.MaxFrame) })
		if err != nil {
			return
		}
		if err := wire.Read(bytes.NewReader(framed(m)), again, wire.MaxFrame); err != nil || !proto.Equal(m, again) {
			t.Errorf("{%v} came back as {%v}, %v", m, again, err)
		}
	})
}

func framed(m proto.Message) []byte {
	var stream bytes.Buffer
	if err := wire.Write(&stream, m); err != nil {
		panic(err)
	}
	return stream.Bytes()
}
