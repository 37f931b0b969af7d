package soak

import (
	"context"
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/cluster"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

// A cronJob publishes each event by a run of `hedgerow pub --require-stored`. Between runs its member
// has no node, so only the relay can serve what it has published.
type cronJob struct {
	*run
	role
	node cluster.Node
}

func (j *cronJob) enrol(ctx context.Context) (err error) {
	j.node, err = j.cluster.Add(ctx, j.name, keyserver.Grants{Publish: []string{eventType}})
	if err != nil {
		return err
	}
	return j.cluster.Stop(j.node.Peer)
}

func (j *cronJob) play(ctx, during context.Context) error {
	id := 0
	return j.repeat(during, j.first, j.period, func() error {
		id++
		line := makeEvent(id)
		event, err := judge.ParseEvent(line)
		if err != nil {
			return err
		}
		j.history.Publishing(j.name, event, time.Now())
		args := []string{"pub", eventType, "-m", string(line), "--require-stored", "--timeout", patience.String()}
		if err := j.cluster.Command(ctx, j.node, args...); err != nil {
			return fmt.Errorf("run %d of %s: %w", id, j.name, err)
		}
		j.history.Stored(j.name, event)
		j.note(func(report *report) { report.cronRuns++ })
		return nil
	})
}
