package main

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/hedgerow-p2p/hedgerow/cmd/hedgerow/internal/stdio"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

// These say how many events a worker that prints may hold. Those for a file share a sync. Those that lie in a pipe use
// up their ack wait while the reader works on the lot before, so they must be few.
const (
	fileWindow = 512
	pipeWindow = 16
)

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
	flags.IntVar(&f.maxUnacked, "max-unacked", 0, "hold at most this `number` of events at a time (default 1 with --exec, 16 for a pipe, 512 for a file)")
}

// apply adds the flags to a subscription's options, and reports whether they make it a worker.
func (f *workerFlags) apply(flags *pflag.FlagSet, out *stdio.Output, options *api.SubscribeOptions) (isWorker bool, err error) {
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
	case f.ackWait <= 0 || f.maxDeliver < 1 || flags.Changed("max-unacked") && f.maxUnacked < 1:
		return false, errors.New("--ack-wait, --max-deliver and --max-unacked must be above 0")
	}
	options.Group, options.AckWait, options.MaxDeliver, options.MaxUnacked = f.group, f.ackWait, f.maxDeliver, f.maxUnacked
	switch {
	case f.exec != "":
		options.MaxUnacked = 1
	case f.maxUnacked > 0:
	case out.HasReader():
		options.MaxUnacked = pipeWindow
	default:
		options.MaxUnacked = fileWindow
	}
	return true, nil
}
