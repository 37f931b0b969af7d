package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"strconv"

	"github.com/hedgerow-p2p/hedgerow/cmd/hedgerow/internal/shell"
	"github.com/hedgerow-p2p/hedgerow/cmd/hedgerow/internal/stdio"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

// An executor runs a command for each event, and answers for the event by how that ends.
type executor struct {
	workerFlags
	client  *api.Client
	name    string
	streams *stdio.Streams
	log     *slog.Logger
	// found is set once the shell has shown that it can run the command.
	found bool
}

// handle lets a command finish even if the worker has been told to stop meanwhile.
func (x *executor) handle(e api.Envelope, line []byte) (done bool, err error) {
	answer := func(ctx context.Context) error { return x.client.Acknowledge(ctx, x.name, e.Ack) }
	switch {
	case e.Ack == 0:
		return false, nil
	case e.Kind != api.KindEvent:
		// A gap is dealt with once its warning is out.
		if !x.streams.Err.Flush() {
			return false, stdio.ErrUnread
		}
	default:
		failure, err := x.run(e, line)
		if err != nil {
			return false, err
		}
		if done = failure == ""; !done {
			x.warn(e, failure)
			answer = func(ctx context.Context) error { return x.client.Nak(ctx, x.name, e.Ack) }
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), receiptTimeout)
	defer cancel()
	if err := answer(ctx); err != nil {
		return false, fmt.Errorf("the last event will come again, since the node was not told how it went: %w", err)
	}
	// A mistyped command would make a dead letter of every event. This one has used a try all the same, since a sound command
	// can end in the same way for just one event, which would otherwise stop each new worker for good.
	if e.Kind == api.KindEvent && !x.found {
		return false, usageError(errors.New("the shell cannot find or execute the command of --exec; check its name and mode"))
	}
	return done, nil
}

// run says how the command failed, if it did. Its error is for a command that could not be started.
func (x *executor) run(e api.Envelope, line []byte) (failure string, err error) {
	// By then the event has gone to another worker, and a command that hangs would hold this one for good.
	ctx, cancel := context.WithTimeout(context.Background(), x.ackWait)
	defer cancel()
	err = shell.Run(ctx, x.exec, line,
		"HEDGEROW_EVENT_ID="+e.Feed+"/"+strconv.FormatUint(e.Seq, 10), "HEDGEROW_EVENT_TRY="+strconv.Itoa(e.Try))
	x.found = x.found || !shell.IsMissing(err)
	switch _, ran := errors.AsType[*exec.ExitError](err); {
	case err == nil:
		return "", nil
	case ctx.Err() != nil:
		return fmt.Sprintf("was killed after --ack-wait %s", x.ackWait), nil
	case ran:
		return "failed with " + err.Error(), nil
	}
	return "", fmt.Errorf("cannot run --exec: %w", err)
}

func (x *executor) warn(e api.Envelope, failure string) {
	fate := fmt.Sprintf("that was try %d of %d", e.Try, x.maxDeliver)
	if e.Try >= x.maxDeliver {
		fate = "the event is now a dead letter; see `hedgerow durable dead " + x.name + "`"
	}
	x.log.Warn(fmt.Sprintf("the command %s on number %d of %s's feed %s; %s", failure, e.Seq, e.Publisher, e.Feed, fate))
}
