package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/hedgerow-p2p/hedgerow/cmd/hedgerow/internal/stdio"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

// printWindow is how many events a worker that prints may hold. It answers for them in batches, and for a pipe only
// after a while.
const printWindow = 512

// workerFlags make sub one of a group, or have it run a command.
type workerFlags struct {
	group, exec            string
	ackWait                time.Duration
	maxDeliver, maxUnacked int
}

func (f *workerFlags) addTo(flags *pflag.FlagSet) {
	flags.StringVar(&f.group, "group", "", "share the events with the other workers that have this durable `name`")
	flags.StringVar(&f.exec, "exec", "", "run this `command` by the shell for each event, which is on its standard input; status 0 acknowledges")
	flags.DurationVar(&f.ackWait, "ack-wait", 30*time.Second, "give an event out again if a worker has had it for this long")
	flags.IntVar(&f.maxDeliver, "max-deliver", 5, "make an event a dead letter after this `number` of tries")
	flags.IntVar(&f.maxUnacked, "max-unacked", printWindow, "hold at most this `number` of events at a time; with --exec it is 1")
}

// apply adds the flags to a subscription's options, and reports whether they make it a worker.
func (f *workerFlags) apply(flags *pflag.FlagSet, options *api.SubscribeOptions) (isWorker bool, err error) {
	typed := func(name string) bool { return wasTyped(flags.Lookup(name)) }
	isWorker = f.group != "" || typed("exec") || typed("ack-wait") || typed("max-deliver") || typed("max-unacked")
	switch {
	case flags.Changed("group") && f.group == "":
		return false, errors.New("--group needs a name")
	case !isWorker:
		return false, nil
	case f.group == "" && options.Durable == "":
		return false, errors.New("--exec, --ack-wait, --max-deliver and --max-unacked need --group NAME or --durable NAME, " +
			"under which the node remembers what is done")
	case typed("exec") && strings.TrimSpace(f.exec) == "":
		return false, errors.New("--exec is empty, which would acknowledge every event and do nothing; give it a command")
	case f.exec != "" && typed("max-unacked") && f.maxUnacked != 1:
		return false, errors.New("--exec takes one event at a time; leave out --max-unacked, and start more workers")
	case f.ackWait <= 0 || f.maxDeliver < 1 || f.maxUnacked < 1:
		return false, errors.New("--ack-wait, --max-deliver and --max-unacked must be above 0")
	}
	options.Group, options.AckWait, options.MaxDeliver, options.MaxUnacked = f.group, f.ackWait, f.maxDeliver, f.maxUnacked
	if f.exec != "" {
		options.MaxUnacked = 1
	}
	return true, nil
}

// An executor runs a command for each event, and answers for the event by how that ends.
type executor struct {
	workerFlags
	client  *api.Client
	name    string
	streams *stdio.Streams
	log     *slog.Logger
}

// handle lets a command finish even if the worker has been told to stop meanwhile.
func (x executor) handle(e api.Envelope, line []byte) (done bool, err error) {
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
	return done, nil
}

// run says how the command failed, if it did. Its error is for a command that could not be started.
func (x executor) run(e api.Envelope, line []byte) (failure string, err error) {
	// By then the event has gone to another worker, and a command that hangs would hold this one for good.
	ctx, cancel := context.WithTimeout(context.Background(), x.ackWait)
	defer cancel()
	cmd := shellCommand(ctx, x.exec)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(line), os.Stdout, os.Stderr, time.Second
	cmd.Env = append(os.Environ(),
		"HEDGEROW_EVENT_ID="+e.Feed+"/"+strconv.FormatUint(e.Seq, 10), "HEDGEROW_EVENT_TRY="+strconv.Itoa(e.Try))
	err = cmd.Run()
	switch _, ran := errors.AsType[*exec.ExitError](err); {
	case cmd.ProcessState != nil && cmd.ProcessState.Success():
		return "", nil
	case ctx.Err() != nil:
		return fmt.Sprintf("was killed after --ack-wait %s", x.ackWait), nil
	case ran:
		return "failed with " + err.Error(), nil
	}
	return "", fmt.Errorf("cannot run --exec: %w", err)
}

func (x executor) warn(e api.Envelope, failure string) {
	fate := fmt.Sprintf("that was try %d of %d", e.Try, x.maxDeliver)
	if e.Try >= x.maxDeliver {
		fate = "the event is now a dead letter; see `hedgerow durable dead " + x.name + "`"
	}
	x.log.Warn(fmt.Sprintf("the command %s on number %d of %s's feed %s; %s", failure, e.Seq, e.Publisher, e.Feed, fate))
}
