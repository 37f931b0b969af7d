// Package stdio is a command's standard input, output and error, made so that
// whoever is at their other end cannot keep the command from stopping.
//
// A read or write of these files cannot be cancelled, and making them
// non-blocking would change them for every process that shares them. So each is
// made on a goroutine of its own, which is left behind if need be.
package stdio

import (
	"context"
	"io"
	"time"
)

// patience is how long a write may take once the command has been told to stop.
const patience = time.Second

// Streams are a command's standard output and error.
type Streams struct {
	Out *Output
	Err *Messages
	// Stop tells the command to stop. From then on, no write waits for long.
	Stop context.CancelFunc
}

// Open returns the streams, and the context in which to run the command. That
// ends with ctx, at Stop, or when the reader of the command's output has gone.
func Open(ctx context.Context, stdout, stderr io.Writer) (context.Context, *Streams) {
	ctx, stop := context.WithCancel(ctx)
	s := &Streams{Out: newOutput(stdout, ctx.Done(), stop), Err: newMessages(stderr, ctx.Done()), Stop: stop}
	return context.WithValue(ctx, streamsKey{}, s), s
}

type streamsKey struct{}

// Of returns the streams of a context that comes from Open.
func Of(ctx context.Context) *Streams { return ctx.Value(streamsKey{}).(*Streams) }

// await returns once done is closed, and then reports true. Once stopping is closed
// it waits for no longer than limit.
func await(done, stopping <-chan struct{}, limit time.Duration) bool {
	select {
	case <-done:
		return true
	case <-stopping:
	}
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}
