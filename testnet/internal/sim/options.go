package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/faults"
)

const (
	maxSubscribers = 100_000
	maxEvents      = 20_000
	// maxVolume bounds the payloads of one phase, which all stay in memory.
	maxVolume       = 256 << 20
	maxPayload      = 8 << 20
	defaultDuration = 10 * time.Second
)

// Orders are the ways in which subscribers can join.
var Orders = []string{"random", "finest", "burst"}

// Options describe one run. Equal options give equal results.
type Options struct {
	Seed                uint64
	Subscribers, Relays int
	Workload, Order     string
	Mode                dissemination.Mode
	Degree              int
	Recovery            dissemination.Recovery
	// Events are published once the trees have settled, and again during and
	// after Kill, Leave and Partition. Each has Payload bytes beside its attributes.
	Events, Payload int
	// Duration spreads the first of those phases. If it is zero they go out at
	// once or, with Loss or Churn, over 10 seconds.
	Duration time.Duration
	// Latency is the mean delay one way.
	Latency time.Duration
	// Loss is the share of frames that are dropped, Burst in a row on average.
	// Uneven puts nearly all of it on a quarter of the links.
	Loss, Burst float64
	Uneven      bool
	// Churn is the share of subscribers replaced each second of the first phase.
	// Half of them die without a word, and half leave.
	Churn float64
	// Kill is the share of subscribers that then die at once, and Leave the share
	// that unsubscribe.
	Kill, Leave float64
	// Partition is how long the network stays cut in two.
	Partition time.Duration

	// weigh has every frame encoded, to count its bytes.
	weigh  bool
	coding feed.Coding
}

func (o Options) loss() faults.Loss { return faults.Loss{Rate: o.Loss, Burst: o.Burst} }

// Check returns an error that names the first option out of range.
func (o Options) Check() error {
	share := func(v float64) bool { return v >= 0 && v <= 0.9 }
	switch {
	case o.Subscribers < 1 || o.Subscribers > maxSubscribers:
		return fmt.Errorf("subscribers: %d is not from 1 to %d", o.Subscribers, maxSubscribers)
	case !slices.Contains(Workloads, o.Workload):
		return fmt.Errorf("unknown workload %q; choose from %s", o.Workload, strings.Join(Workloads, ", "))
	case !slices.Contains(Orders, o.Order):
		return fmt.Errorf("unknown order %q; choose from %s", o.Order, strings.Join(Orders, ", "))
	case o.Relays < 0 || o.Relays > 1000 || o.Events < 1 || o.Events > maxEvents || o.Degree < 1 || o.Degree > 64:
		return fmt.Errorf("relays go up to 1000, events from 1 to %d, and degree from 1 to 64; got %d, %d and %d",
			maxEvents, o.Relays, o.Events, o.Degree)
	case o.Payload < 0 || o.Payload > min(maxPayload, maxVolume/o.Events):
		return fmt.Errorf("payload: %d bytes is not from 0 to %d; fewer events allow more, up to %d", o.Payload,
			min(maxPayload, maxVolume/o.Events), maxPayload)
	case o.Latency <= 0 || o.Latency > time.Second || o.Partition < 0 || o.Partition > time.Minute || o.Duration < 0 || o.Duration > time.Minute:
		return fmt.Errorf("latency is above 0 and up to 1s, and partition and duration up to 1m; got %v, %v and %v",
			o.Latency, o.Partition, o.Duration)
	case !share(o.Loss) || !share(o.Kill) || !share(o.Leave):
		return fmt.Errorf("loss, kill and leave are shares from 0 to 0.9; got %v, %v and %v", o.Loss, o.Kill, o.Leave)
	case !(o.Churn >= 0 && o.Churn <= 0.2):
		return fmt.Errorf("churn: %v is not a share from 0 to 0.2", o.Churn)
	case o.Uneven && o.Loss > 0.15:
		return fmt.Errorf("uneven links take a loss of up to 0.15; got %v", o.Loss)
	}
	worst := o.loss()
	if o.Uneven {
		worst.Rate *= poorFactor
	}
	if err := worst.Check(); err != nil {
		return err
	}
	if err := o.Recovery.Check(); err != nil {
		return err
	}
	return o.Mode.Check()
}
