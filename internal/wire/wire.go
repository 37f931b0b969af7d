// Package wire holds Hedgerow's protobuf messages, the protocols that carry
// them, and their framing.
package wire

//go:generate protoc --go_out=. --go_opt=paths=source_relative identity.proto audience.proto keys.proto link.proto directory.proto reach.proto replica.proto survey.proto admin.proto

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
)

// Protocol ids. A change that old peers would misread takes a new number.
const (
	KeysProtocol      = "/hedgerow/keys/2"
	ReplicaProtocol   = "/hedgerow/replica/2"
	AdminProtocol     = "/hedgerow/admin/2"
	BulletinProtocol  = "/hedgerow/bulletin/2"
	HelloProtocol     = "/hedgerow/hello/2"
	LinkProtocol      = "/hedgerow/link/2"
	DirectoryProtocol = "/hedgerow/directory/2"
	GossipProtocol    = "/hedgerow/gossip/2"
	ReachProtocol     = "/hedgerow/reach/2"
	SurveyProtocol    = "/hedgerow/survey/2"
)

// Size limits of encoded messages, in bytes.
const (
	MaxHello        = 16 << 10
	MaxKeyRequest   = 16 << 10
	MaxKeyResponse  = 16 << 20
	MaxReplicaReply = 16 << 20
	MaxAdminCommand = 32 << 20
	MaxAdminReply   = 256 << 20
	MaxReach        = 64 << 10
	MaxRecord       = 64 << 10
	MaxFrame        = 2 << 20
	MaxSharedLinks  = 1 << 20
)

// Errors that blame the sender, as opposed to the connection.
var (
	ErrOversized = errors.New("message is over the size limit")
	ErrMalformed = errors.New("message is malformed")
)

// Marshal encodes a message whose strings are known to be valid UTF-8, which
// is the only way that encoding can fail.
func Marshal(m proto.Message) []byte {
	b, err := proto.Marshal(m)
	if err != nil {
		panic(fmt.Sprintf("wire: encode %T: %v", m, err))
	}
	return b
}

// Unmarshal decodes b into m.
func Unmarshal(b []byte, m proto.Message) error {
	if err := proto.Unmarshal(b, m); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return nil
}

// MaxKeySlots is how many epochs one request for keys may name.
const MaxKeySlots = 8

// Buffers hold messages while they are written or decoded. A small message never gets a large buffer, or a stranger who
// stalls in it could tie up megabytes.
var (
	smallBuffers = sync.Pool{New: func() any { return new(make([]byte, smallMessage)) }}
	largeBuffers = sync.Pool{New: func() any { return new([]byte) }}
)

// A message of up to tinyMessage bytes takes too little memory to be worth pooling.
const tinyMessage, smallMessage = 1 << 10, 16 << 10

func poolFor(size int) *sync.Pool {
	if size <= smallMessage {
		return &smallBuffers
	}
	return &largeBuffers
}

func borrow(size int) *[]byte {
	if size <= tinyMessage {
		return new(make([]byte, size))
	}
	buf := poolFor(size).Get().(*[]byte)
	*buf = slices.Grow((*buf)[:0], size)[:size]
	return buf
}

func giveBack(buf *[]byte) {
	if len(*buf) > tinyMessage {
		poolFor(len(*buf)).Put(buf)
	}
}

// Write sends m behind its length, in one call of w.Write.
func Write(w io.Writer, m proto.Message) error {
	size := proto.Size(m)
	scratch := borrow(size + binary.MaxVarintLen32)
	defer giveBack(scratch)
	buf, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(binary.AppendUvarint((*scratch)[:0], uint64(size)), m)
	if err != nil {
		return err
	}
	_, err = w.Write(buf)
	return err
}

// Read receives one message of at most limit bytes. It reads nothing past the
// message, so another protocol can take over the stream.
func Read(r io.Reader, m proto.Message, limit int) error {
	lengths := &byteReader{source: r}
	size, err := binary.ReadUvarint(lengths)
	if err != nil && !lengths.failed {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	if err != nil {
		return err
	}
	if size > uint64(limit) {
		return fmt.Errorf("%w: %d bytes, limit %d", ErrOversized, size, limit)
	}
	scratch := borrow(int(size))
	defer giveBack(scratch)
	buf := *scratch
	if _, err := io.ReadFull(r, buf); err != nil {
		return err
	}
	if err := checkParts(buf, m); err != nil {
		return err
	}
	return Unmarshal(buf, m)
}

// byteReader remembers whether its source failed, as opposed to the sender.
type byteReader struct {
	source io.Reader
	last   [1]byte
	failed bool
}

func (r *byteReader) ReadByte() (byte, error) {
	_, err := io.ReadFull(r.source, r.last[:])
	r.failed = err != nil
	return r.last[0], err
}

// Join concatenates parts, each behind its length, so that no two lists give
// the same bytes. Everything hashed, derived or signed is built with it.
func Join[T string | []byte](parts ...T) []byte {
	size := 0
	for _, part := range parts {
		size += 4 + len(part)
	}
	return AppendJoined(make([]byte, 0, size), parts...)
}

// AppendJoined appends what Join returns.
func AppendJoined[T string | []byte](joined []byte, parts ...T) []byte {
	for _, part := range parts {
		joined = binary.BigEndian.AppendUint32(joined, uint32(len(part)))
		joined = append(joined, part...)
	}
	return joined
}
