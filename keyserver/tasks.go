package keyserver

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

// tasks are the goroutines of a running server, and what must be released when it closes.
type tasks struct {
	log   *slog.Logger
	drops *drops.Counter

	// ctx ends when closing begins.
	ctx    context.Context
	cancel context.CancelFunc
	// mu makes sure that no stream handler is added to running once ctx has ended.
	mu      sync.Mutex
	running sync.WaitGroup

	// closers are added while the server starts, and run last to first.
	closers []func() error
	// closed is closed when they have all run.
	closed chan struct{}
}

func newTasks(ctx context.Context, log *slog.Logger, dropped *drops.Counter) *tasks {
	t := &tasks{log: log, drops: dropped, closed: make(chan struct{})}
	t.ctx, t.cancel = context.WithCancel(ctx)
	return t
}

// run starts a goroutine, which must return when its context ends.
func (t *tasks) run(task func(context.Context)) { t.running.Go(func() { task(t.ctx) }) }

// streamHandler returns a handler that counts as a task. It closes or resets the stream, and contains a panic.
func (t *tasks) streamHandler(serve func(context.Context, network.Stream) error) network.StreamHandler {
	return func(stream network.Stream) {
		if !t.enter() {
			_ = stream.Reset()
			return
		}
		defer t.running.Done()
		defer func() {
			if cause := recover(); cause != nil {
				t.log.Error("a request panicked", "protocol", stream.Protocol(), "cause", cause, "stack",
					string(debug.Stack()))
				_ = stream.Reset()
			}
		}()
		if err := serve(t.ctx, stream); err != nil {
			t.drops.AddError(err)
			_ = stream.Reset()
			return
		}
		_ = stream.Close()
	}
}

// enter counts the caller as a task, unless closing has begun.
func (t *tasks) enter() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.running.Add(1)
	return true
}

// wait returns when every task has. One of the closers must call it.
func (t *tasks) wait() { t.running.Wait() }

func (t *tasks) onClose(closer func() error) { t.closers = append(t.closers, closer) }

// close ends the tasks' context and runs the closers. Any later call waits until the first is done, and returns nil.
func (t *tasks) close() (err error) {
	t.mu.Lock()
	first := t.ctx.Err() == nil
	t.cancel()
	t.mu.Unlock()
	if !first {
		<-t.closed
		return nil
	}
	defer close(t.closed)
	for _, closer := range slices.Backward(t.closers) {
		err = errors.Join(err, closer())
	}
	return err
}
