package service

import (
	"bufio"
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A conversation is a stream of the directory protocol, which is reset when the service
// closes. It has a deadline for each message and none for the whole, because a directory may
// be large and Changed may be slow.
type conversation struct {
	stream network.Stream
	reader *bufio.Reader
	detach func() bool
}

func (s *Service) converse(stream network.Stream) *conversation {
	detach := context.AfterFunc(s.ctx, func() { _ = stream.Reset() })
	return &conversation{stream: stream, reader: bufio.NewReader(stream), detach: detach}
}

func (c *conversation) send(header proto.Message, records []*directory.Record) error {
	w := bufio.NewWriter(c.stream)
	write := func(m proto.Message) error {
		_ = c.stream.SetWriteDeadline(time.Now().Add(messageTimeout)) // a dead stream fails the write
		return wire.Write(w, m)
	}
	if err := write(header); err != nil {
		return err
	}
	for _, r := range records {
		if err := write(r.Signed); err != nil {
			return err
		}
	}
	return w.Flush()
}

func (c *conversation) receive(m proto.Message, limit int) error {
	_ = c.stream.SetReadDeadline(time.Now().Add(messageTimeout)) // a dead stream fails the read
	return wire.Read(c.reader, m, limit)
}

func (c *conversation) end() {
	c.detach()
	_ = c.stream.Close()
}
