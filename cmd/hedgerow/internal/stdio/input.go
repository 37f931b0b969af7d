package stdio

import (
	"context"
	"errors"
	"io"
	"os"
	"time"
)

const (
	// After the command is told to stop, its input is read until it pauses for
	// inputPause. One that does not pause ends with the first line after inputGrace.
	inputPause = 100 * time.Millisecond
	inputGrace = 2 * time.Second
	readSize   = 64 << 10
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
	// deadline is set once the command is stopping. The input then ends for one of two reasons.
	deadline        time.Time
	paused, overrun bool
}

// NewInput returns r, made to end with ErrInterrupted after ctx.
func NewInput(ctx context.Context, r io.Reader) *Input {
	return &Input{r: r, ctx: ctx, buffer: make([]byte, readSize), last: '\n'}
}

// Last returns the latest byte that was read, or a newline if none was.
func (in *Input) Last() byte { return in.last }

// Overrun reports whether the input was ended while more was still coming.
func (in *Input) Overrun() bool { return in.overrun }

func (in *Input) Read(p []byte) (int, error) {
	if in.deadline.IsZero() && in.ctx.Err() != nil {
		in.deadline = time.Now().Add(inputGrace)
	}
	size := min(len(p), len(in.buffer))
	if overdue := time.Since(in.deadline); !in.deadline.IsZero() && overdue > 0 {
		// Reading one byte at a time takes no part of the next line.
		size = min(size, 1)
		in.overrun = !in.paused && (in.last == '\n' || overdue > inputPause)
	}
	if in.paused || in.overrun {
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
		in.paused = true
		return 0, ErrInterrupted
	}
	if n > 0 {
		in.last = in.buffer[n-1]
	}
	return copy(p, in.buffer[:n]), err
}
