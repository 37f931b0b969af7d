package node_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

var (
	crowdSize = flag.Int("members", 1000, "members in BenchmarkRenewals")
	anyPort   = []string{"/ip4/127.0.0.1/tcp/0"}
)

// A crowd is a key server and nodes, in this process and on loopback TCP. One in
// a hundred has an open feed. Each of the others holds the keys to read one level.
type crowd struct {
	*keyserver.Admin
	b     *testing.B
	nodes []*node.Node
}

func (c *crowd) check(err error) {
	c.b.Helper()
	if err != nil {
		c.b.Fatal(err)
	}
}

func newCrowd(b *testing.B, epoch time.Duration) *crowd {
	c, dir := &crowd{b: b, nodes: make([]*node.Node, *crowdSize)}, b.TempDir()
	c.check(keyserver.Init(dir, keyserver.InitOptions{Schema: smallSchema, Epoch: epoch, Listen: anyPort}))
	server, err := keyserver.Start(b.Context(), keyserver.Config{Dir: dir})
	c.check(err)
	c.Admin, err = keyserver.OpenAdmin(dir)
	c.check(err)
	b.Cleanup(func() {
		var closing sync.WaitGroup
		for _, n := range c.nodes {
			if n != nil {
				closing.Go(func() { _ = n.Close() }) // The figures are in.
			}
		}
		closing.Wait()
		c.check(server.Close())
	})
	var joining errgroup.Group
	joining.SetLimit(16)
	for i := range c.nodes {
		joining.Go(func() error { return c.join(b.Context(), i, fmt.Sprint(dir, "/", i)) })
	}
	c.check(joining.Wait())
	return c
}

func (c *crowd) join(ctx context.Context, i int, dir string) error {
	token, err := c.Invite(fmt.Sprint("member ", i), grantsOf(mayRead, mayWrite), 0)
	if err != nil {
		return err
	}
	config := node.Config{Dir: dir, Invite: token, Listen: anyPort, Log: slog.New(slog.DiscardHandler)}
	c.nodes[i], err = node.Open(ctx, config)
	if err != nil {
		return err
	}
	if i%100 == 0 {
		return c.nodes[i].Publish(ctx, readings, node.Event{Payload: []byte(`{"level": 0}`)})
	}
	return c.nodes[i].HoldKeys(ctx, readings, levelsFrom(i%levels, i%levels+1).filter)
}

// issued waits until every member has been issued keys that the audit log
// describes with words, and returns how long after since each first was.
func (c *crowd) issued(since time.Time, words string) (all, publishers []time.Duration) {
	for deadline := time.Now().Add(5 * time.Minute); len(all) < len(c.nodes); {
		<-time.After(2 * time.Second)
		if time.Now().After(deadline) {
			c.b.Fatalf("only %d members were issued keys", len(all))
		}
		entries, err := c.Audit(keyserver.AuditQuery{Since: since})
		c.check(err)
		all, publishers = nil, nil
		seen := map[string]bool{}
		for _, e := range entries {
			if e.Action == "issue" && strings.Contains(e.Detail, words) && !seen[e.Member] {
				seen[e.Member], all = true, append(all, e.Time.Sub(since))
				if strings.HasPrefix(e.Detail, "publish") {
					publishers = append(publishers, e.Time.Sub(since))
				}
			}
		}
	}
	return all, publishers
}

// BenchmarkRenewals watches one epoch's renewals and then one rotation. It takes
// minutes, whatever -benchtime says.
func BenchmarkRenewals(b *testing.B) {
	const epoch = time.Minute
	c, calendar := newCrowd(b, epoch), credentials.Calendar{Length: epoch}
	began := calendar.End(calendar.Slot(time.Now()))
	<-time.After(time.Until(began.Add(epoch / 2)))
	renewals, _ := c.issued(began, "generation 0")
	perSecond := make([]int, renewals[len(renewals)-1]/time.Second+1)
	for _, after := range renewals {
		perSecond[after/time.Second]++
	}
	b.Log("renewals in each second of the epoch:", perSecond)
	b.ReportMetric(float64(slices.Max(perSecond)), "renewals-in-busiest-s")

	rotated := time.Now()
	c.check(c.Rotate())
	for _, n := range c.nodes {
		for n.Status().Generation == 0 {
			<-time.After(10 * time.Millisecond)
		}
	}
	b.ReportMetric(time.Since(rotated).Seconds(), "s-all-heard")
	all, publishers := c.issued(rotated, "generation 1")
	b.ReportMetric(slices.Max(publishers).Seconds(), "s-publishers-issued")
	b.ReportMetric(all[len(all)/2].Seconds(), "s-half-issued")
	b.ReportMetric(slices.Max(all).Seconds(), "s-all-issued")
	b.ReportMetric(0, "ns/op")
}
