package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// viewKeys is how many values the attribute c takes in a past.
const viewKeys = 10_000

// pastSchema keeps c out of the access attributes, where each of its values would cost a pairing.
const pastSchema = `
[types.readings.attributes]
a = { type = "integer", min = 0, max = 255 }
b = { type = "integer", min = 0, max = 255 }
c = { type = "string", use = "filter" }
`

// pastOf gives each key its events in one run. The newest ones are then spread over the whole log, so it shows if one of
// them keeps the memory of its neighbours alive.
func pastOf(events int) shape { return shape{strings: viewKeys, run: events / viewKeys} }

// spawnPast starts a process that publishes some events, so that the publisher's memory is not taken for the subscriber's.
// It returns the invite of a subscriber once they are all in the publisher's log.
func spawnPast(ctx context.Context, dir string, events int) (invite string, stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	child := exec.CommandContext(ctx, self, "--past", strconv.Itoa(events))
	child.Stderr, child.Env = os.Stderr, append(os.Environ(), dirVariable+"="+dir)
	input, err := child.StdinPipe()
	if err != nil {
		return "", nil, err
	}
	output, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err != nil {
		return "", nil, err
	}
	stop = func() { _, _ = input.Close(), child.Wait() } // The child reports its own failure.
	if _, err := fmt.Fscan(output, &invite); err != nil {
		stop()
		return "", nil, fmt.Errorf("waiting for the publisher: %w", err)
	}
	return invite, stop, nil
}

// servePast is the process that spawnPast starts. It runs until its standard input ends, and so never outlasts its trial.
func servePast(ctx context.Context) error {
	dir := os.Getenv(dirVariable)
	if dir == "" || *past < viewKeys {
		return fmt.Errorf("only a trial gives --past, with at least %d events", viewKeys)
	}
	net, err := startNetworkWith(ctx, dir, pastSchema)
	if err != nil {
		return err
	}
	subscriber, err := net.invite(keyserver.Grants{Subscribe: []string{"readings"}})
	if err != nil {
		return err
	}
	publisher, err := net.add(ctx, "readings")
	if err != nil {
		return err
	}
	var event []byte
	for n := range *past {
		event = pastOf(*past).event(event, n)
		if err := publisher.Publish(ctx, "readings", node.Event{Payload: event}); err != nil {
			return err
		}
	}
	if err := publisher.Flush(ctx); err != nil {
		return err
	}
	fmt.Println(subscriber.Invite)
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}
