package p2p

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// The stream has a buffer of its own, so ours need only hold a small frame.
	readBuffer        = 512
	writeBuffer       = 16 << 10
	maxSessionIDFrame = 64
	idleChecks        = 4
)

// writers are buffers that sessions borrow for one write, as most links are idle most of the
// time.
var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writeBuffer) }}

// A session is one unbroken exchange of frames with a peer. It has one stream,
// or two if both peers opened one at once; each peer then reads both and keeps
// to one for writing.
//
// Each direction of a stream starts with a frame that has no body, and whose link field is the
// id of the sender's session. A second stream with the same id was opened at the same time as
// ours. One with a new id means that the peer has restarted or has given up the old session.
type session struct {
	links *Links
	peer  peer.ID
	id    uint64 // not zero

	ctx context.Context
	end context.CancelFunc // never blocks; run does the rest

	queued   chan struct{} // signalled when queue grows
	accepted chan struct{} // closed when inbound may be written
	turn     chan struct{} // closed when the session before has finished
	finished chan struct{} // closed after the last call of the handler
	readers  sync.WaitGroup
	active   atomic.Bool // a frame has moved since the last check for silence

	// Guarded by links.mu.
	queue       []feed.Message
	queuedBytes int
	contact     []byte
	inbound     network.Stream
	remote      uint64 // the id of the peer's session, or zero until it is known
	dropped     bool
	idleCheck   *time.Timer
}

// run lasts as long as the session, and reports its end.
func (s *session) run(direction network.Direction) {
	l := s.links
	conns, tag := l.gate.host.ConnManager(), fmt.Sprintf("link-%x", s.id)
	conns.Protect(s.peer, tag)

	s.endWhenIdle(idleChecks)
	if s.write(direction) != nil {
		s.end()
	}
	<-s.ctx.Done()
	conns.Unprotect(s.peer, tag)

	// The session has ended and its writer has returned. Anyone else adds frames or readers
	// only to a live session, under the lock, so none can be added after this.
	for range s.take() {
		l.drops.Add(drops.Unreachable)
	}
	s.readers.Wait()
	<-s.turn

	l.mu.Lock()
	if s.idleCheck != nil {
		s.idleCheck.Stop()
	}
	report := !s.dropped && !l.isClosing()
	l.mu.Unlock()
	if report {
		l.handler.PeerDown(s.peer)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	close(s.finished)
	if l.sessions[s.peer] == s {
		delete(l.sessions, s.peer)
	}
}

// endWhenIdle ends the session once so many checks in a row find it silent.
func (s *session) endWhenIdle(checks int) {
	s.links.mu.Lock()
	defer s.links.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	s.idleCheck = time.AfterFunc(idleTimeout/idleChecks, func() {
		switch {
		case s.active.Swap(false):
			s.endWhenIdle(idleChecks)
		case checks > 1:
			s.endWhenIdle(checks - 1)
		default:
			s.end()
		}
	})
}

// own has stream reset when the session ends. That happens on a goroutine of its
// own, since a reset can block on a congested connection.
func (s *session) own(stream network.Stream) {
	context.AfterFunc(s.ctx, func() { reset(stream) })
}

// pairLocked reports whether remote is the peer's side of this session.
func (s *session) pairLocked(remote uint64) bool {
	if s.remote == 0 {
		s.remote = remote
	}
	return s.remote == remote
}

func (s *session) take() []feed.Message {
	s.links.mu.Lock()
	defer s.links.mu.Unlock()
	queue := s.queue
	s.queue, s.queuedBytes = nil, 0
	return queue
}

// write sends the queue until the session fails or Links is closed. In the second case it
// closes the stream for writing and returns nil. The peer ends the session when it reads the
// end of the stream, which proves that every frame has arrived.
func (s *session) write(direction network.Direction) error {
	stream, err := s.writeStream(direction)
	if err != nil {
		return err
	}
	w, encoder := io.Writer(countingWriter{stream, &s.links.bytes}), feed.NewEncoder()
	for {
		select {
		case <-s.ctx.Done():
			return s.ctx.Err()
		case <-s.queued:
		case <-s.links.closing:
		}
		last := s.links.isClosing() // if so, nothing is queued after this take
		if err := s.writeAll(w, encoder, s.take()); err != nil {
			s.links.drops.Add(drops.Unreachable)
			return err
		}
		if last {
			return stream.CloseWrite()
		}
	}
}

// writeAll flushes once, so frames share a write exactly when they queued up
// behind the write before.
func (s *session) writeAll(to io.Writer, encoder *feed.Encoder, messages []feed.Message) error {
	if len(messages) == 0 {
		return nil
	}
	if err := s.links.gate.showStatement(s.ctx, s.peer); err != nil {
		return err
	}
	w := writers.Get().(*bufio.Writer)
	defer writers.Put(w)
	defer w.Reset(nil)
	w.Reset(to)
	for _, m := range messages {
		if err := encoder.Write(w, m); err != nil {
			return err
		}
		s.active.Store(true)
	}
	s.links.frames.Add(uint64(len(messages)))
	return w.Flush()
}

type countingWriter struct {
	io.Writer
	count *atomic.Uint64
}

func (w countingWriter) Write(b []byte) (int, error) {
	n, err := w.Writer.Write(b)
	w.count.Add(uint64(n))
	return n, err
}

// writeStream returns the stream to write on: ours if we manage to open one, or else the
// peer's.
func (s *session) writeStream(direction network.Direction) (network.Stream, error) {
	if direction == network.DirOutbound {
		stream, err := s.open()
		if err == nil {
			s.own(stream)
			s.readers.Go(func() { s.readReply(stream) })
			return stream, writeSessionID(stream, s.id)
		}
		s.links.mu.Lock()
		if s.inbound == nil {
			s.end() // under the lock, so that no stream joins a session that has failed
		}
		s.links.mu.Unlock()
	}
	select {
	case <-s.accepted:
		return s.inbound, nil
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	}
}

// open dials the peer and opens a stream, but gives up if the peer's own comes
// first. The peer ignores a stream until it carries a session id, so nothing is
// lost by abandoning one here.
func (s *session) open() (network.Stream, error) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	go func() {
		select {
		case <-s.accepted:
			cancel()
		case <-ctx.Done():
		}
	}()

	l := s.links
	l.mu.Lock()
	shunned := time.Until(l.shunned[s.peer])
	l.mu.Unlock()
	select {
	case <-time.After(shunned):
	case <-ctx.Done():
		return nil, ctx.Err()
	}

	for retried := false; ; retried = true {
		if err := s.dial(ctx); err != nil {
			return nil, err
		}
		stream, err := l.gate.Host().NewStream(ctx, s.peer, wire.LinkProtocol)
		_, blamed := drops.Of(err)
		// The connection may have been a dead process's, or the loser of a race
		// between TCP and QUIC. Either deserves a second attempt.
		if err == nil || retried || blamed || errors.Is(err, errRefused) || ctx.Err() != nil {
			return stream, err
		}
	}
}

func (s *session) dial(ctx context.Context) error {
	l := s.links
	l.mu.Lock()
	contact := s.contact
	l.mu.Unlock()
	l.gate.Learn(s.peer, contact)

	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return l.gate.connect(ctx, s.peer)
}

// readReply reads the stream that this side opened.
func (s *session) readReply(stream network.Stream) {
	defer s.end()
	remote, err := readSessionID(stream)
	if err != nil {
		s.links.drops.AddError(err)
		return
	}
	s.links.mu.Lock()
	paired := s.pairLocked(remote)
	s.links.mu.Unlock()
	if paired {
		s.read(stream)
	}
}

// read hands the stream's frames to the handler until the session must end.
func (s *session) read(stream network.Stream) {
	l := s.links
	defer l.gate.containPanic(stream)
	select {
	case <-s.turn:
	case <-s.ctx.Done():
		return
	}
	r := bufio.NewReaderSize(io.TeeReader(stream, countingWriter{io.Discard, &l.received}), readBuffer)
	decoder := l.verifier.NewDecoder()
	for s.ctx.Err() == nil {
		m, err := readMessage(r, decoder)
		s.active.Store(true)
		switch {
		case err == nil:
			s.deliver(m)
		case errors.Is(err, drops.Stray):
			l.drops.AddError(err) // an honest peer can be late
		default:
			if l.drops.AddError(err) {
				l.shun(s.peer)
			}
			return
		}
	}
}

func (s *session) deliver(m feed.Message) {
	l := s.links
	switch from := l.gate.Member(s.peer); {
	case from == nil:
		l.drops.Add(drops.Expired)
		s.end()
	case s.ctx.Err() == nil && !l.isClosing():
		l.handler.Receive(from, l.gate.ContactOf(s.peer), m)
	}
}

func readMessage(r io.Reader, decoder *feed.Decoder) (feed.Message, error) {
	frame := new(wire.Frame)
	if err := wire.Read(r, frame, wire.MaxFrame); err != nil {
		return feed.Message{}, err
	}
	return decoder.Decode(frame)
}

func writeSessionID(w io.Writer, id uint64) error {
	return wire.Write(w, &wire.Frame{Link: id})
}

func readSessionID(r io.Reader) (uint64, error) {
	var frame wire.Frame
	if err := wire.Read(r, &frame, maxSessionIDFrame); err != nil {
		return 0, err
	}
	if frame.GetLink() == 0 || frame.GetBody() != nil {
		return 0, fmt.Errorf("%w: the stream does not start with a session id", drops.Malformed)
	}
	return frame.GetLink(), nil
}
