package stdio

import (
	"context"
	"errors"
	"io"
	"os"
	"time"
)

const (
	// After the command is told to stop, its input is read until it pauses for this
	// long. One that does not pause ends with a line, once patience has run out or
	// as much has come as a pipe usually holds.
	inputPause = 100 * time.Millisecond
	pipeSize   = 64 << 10
)

// ErrInterrupted ends an Input whose command was told to stop.
var ErrInterrupted = errors.New("interrupted")

// OpenFile is os.Open, except that ctx ends the wait for a named pipe's writer.
func OpenFile(ctx context.Context, path string) (*os.File, error) {
	var file *os.File
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		file, err = os.Open(path)
	}()
	if !await(done, ctx.Done(), inputPause) {
		return nil, ctx.Err()
	}
	return file, err
}

// An Input is a pipe or terminal that ends soon after the command is told to stop.
// It first reads what is on its way, because the writer takes that for delivered.
type Input struct {
	r      io.Reader
	ctx    context.Context
	buffer []byte
	// last is the latest byte read.
	last byte
	// deadline is set once the command is stopping, and late counts the bytes since.
	deadline time.Time
	late     int
	ended    bool
}

// NewInput returns r, made to end with ErrInterrupted after ctx.
func NewInput(ctx context.Context, r io.Reader) *Input {
	return &Input{r: r, ctx: ctx, buffer: make([]byte, pipeSize), last: '\n'}
}

// Last returns the latest byte that was read, or a newline if none was.
func (in *Input) Last() byte { return in.last }

func (in *Input) Read(p []byte) (int, error) {
	if in.deadline.IsZero() && in.ctx.Err() != nil {
		in.deadline = time.Now().Add(patience)
	}
	size := min(len(p), len(in.buffer))
	if overdue := time.Since(in.deadline); !in.deadline.IsZero() && (in.late >= pipeSize || overdue > 0) {
		// What is read cannot be put back, so the end of the line is approached slowly.
		size = min(size, 1)
		in.ended = in.ended || in.last == '\n' || overdue > inputPause
	}
	if in.ended {
		return 0, ErrInterrupted
	}
	var n int
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		n, err = in.r.Read(in.buffer[:size])
	}()
	if !await(done, in.ctx.Done(), inputPause) {
		in.ended = true
		return 0, ErrInterrupted
	}
	if n > 0 {
		in.last = in.buffer[n-1]
	}
	if !in.deadline.IsZero() {
		in.late += n
	}
	return copy(p, in.buffer[:n]), err
}
