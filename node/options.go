package node

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/group"
	"github.com/hedgerow-p2p/hedgerow/node/internal/subscribe"
)

// A SubscribeOption adjusts one subscription.
type SubscribeOption func(*subscribeOptions)

type subscribeOptions struct {
	subscribe.Request
	publishers []string
	onCaughtUp func()
	// group is the name of one, or nil, and latest the same for the attribute of a view.
	group, latest *string
	worker        group.Settings
}

// OnWait has a subscription tell f, and not the log, what it is waiting for
// once that has taken a second: to be ready, or later for keys with which to
// catch up or to meet a publisher's requirement. f runs on another goroutine and
// must not block.
func OnWait(f func(what string)) SubscribeOption {
	return func(o *subscribeOptions) { o.OnWait = f }
}

// Ordered yields each publisher's events in the order in which it published
// them, even if the filter takes several seats. An event then waits until every
// seat has passed it. One that turns up after later ones is reported as a gap.
func Ordered() SubscribeOption {
	return func(o *subscribeOptions) { o.Ordered = true }
}

// Since also yields the events that were published from t on, by their
// publishers' clocks. What publishers and relays no longer keep is a gap.
// Epochs in which the member had no grant are passed over; see ReadableFrom.
func Since(t time.Time) SubscribeOption {
	return func(o *subscribeOptions) { o.Since, o.All = t, false }
}

// SinceAll is Since for all that is still retained. Events that are older than the type's
// retention were not asked for, and so are no gap. Of Since and SinceAll, the last given holds.
func SinceAll() SubscribeOption {
	return func(o *subscribeOptions) { o.Since, o.All = time.Time{}, true }
}

// Until leaves out the events that are published after t, by their publishers' clocks. Once all
// others have been yielded or reported as gaps, Events ends and Next gives ErrFinished. Open gaps
// are not waited for. A durable name's next subscription gets their events, and those after t.
// If t is still to come, the end is 5 seconds after it, since clocks may differ by that much.
//
// Subscribe gives ErrInvalid if t is before Since, or if it has passed and the subscription
// has neither a start in the past nor a durable name. Until(time.Now()) alone ends at once.
func Until(t time.Time) SubscribeOption {
	return func(o *subscribeOptions) { o.Until = t }
}

// OnCaughtUp has f called once, when a subscription that starts in the past has yielded the last
// event or gap of its backlog. f runs inside Events or Next, on the goroutine that reads, so with
// one reader it comes exactly between the backlog and what follows. See also Subscription.CaughtUp.
func OnCaughtUp(f func()) SubscribeOption {
	return func(o *subscribeOptions) { o.onCaughtUp = f }
}

// Durable keeps the subscription's cursor in the node's folder under a name.
// The next subscription with that name goes on from there, and ignores Since and SinceAll.
//
// The cursor passes an event or gap once the body of the loop over Events has
// returned for it. If the loop's context had ended by then, the body may have been
// cut short. The event then goes to another loop that is running, or else to the
// name's next subscription, unless the program first starts a new loop. The cursor
// is saved each second and by Close, so a crash may repeat events but loses none.
//
// A name belongs to one type, filter and choice of Publishers until Forget;
// another gives ErrInvalid. While one subscription has the name, a second gets
// ErrInUse. A node keeps up to 256 names.
func Durable(name string) SubscribeOption {
	return func(o *subscribeOptions) { o.Durable = &name }
}

// Group makes the subscription one of the workers that share a durable name. Each event goes to one
// of them, the one that holds the fewest, until that calls Event.Ack or its loop's body returns. After
// Event.Nak, AckWait or the worker's Close it goes to a worker again, and after MaxDeliver tries it is
// a dead letter; see Node.DeadLetters. All that is saved within about 100 ms.
//
// The workers must have the same type, filter, Publishers and Ordered. With Until, one ends once
// every event up to then is acknowledged or dead. It may get a few later ones, if others read further.
func Group(name string) SubscribeOption {
	return func(o *subscribeOptions) { o.group = &name }
}

// AckWait is how long a worker has for an event. The default is 30 seconds. The time starts anew
// whenever the worker answers for an event that it was given earlier.
//
// With Durable, this option, MaxDeliver or MaxUnacked makes a group that takes only one worker, and
// in which later events wait for a retry.
func AckWait(d time.Duration) SubscribeOption {
	return func(o *subscribeOptions) { o.worker.AckWait = d }
}

// MaxDeliver is how many tries an event has before it is a dead letter. The default is 5. A worker that
// ends with several events may have been killed by any of them, so none of those dies until it has been
// tried alone.
func MaxDeliver(tries int) SubscribeOption {
	return func(o *subscribeOptions) { o.worker.MaxDeliver = tries }
}

// MaxUnacked has Next wait while the worker holds this many events. By default it waits only
// once the whole group has 4,096.
func MaxUnacked(events int) SubscribeOption {
	return func(o *subscribeOptions) { o.worker.MaxUnacked = events }
}

// Latest starts with the newest retained event for each value of an attribute, oldest first. Then the
// subscription has caught up, and goes on with every later event, each publisher's in order. Gaps in what
// is retained come before all that. Since leaves out the values whose newest event is older.
//
// The node reads the past once, into a view that later subscriptions with the same type, filter and
// attribute share. A view holds up to 250,000 values; for more, Subscribe gives ErrInvalid.
func Latest(attribute string) SubscribeOption {
	return func(o *subscribeOptions) { o.latest = &attribute }
}

// Acknowledged is for a reader of a durable name that has lost its subscription, and had
// finished with more than it could acknowledge. The cursor first passes a ticket of the
// name's last subscription on this node, or that subscription's StartTicket. Any other
// ticket, such as one from before a restart, has no effect; StartTicket tells which it was.
func Acknowledged(ticket uint64) SubscribeOption {
	return func(o *subscribeOptions) { o.Acknowledged = ticket }
}

// Publishers yields only the events of publishers whose identity attributes, as
// the key server has certified them, meet a requirement such as `site = "north"`.
// What others publish is passed over, and is never a gap. With several, a
// publisher must meet them all.
func Publishers(expr string) SubscribeOption {
	return func(o *subscribeOptions) { o.publishers = append(o.publishers, expr) }
}

// Unlisted is for a subscription that only tests the network, as the doctor's does. It is
// left out of the node's status and metrics, and its keys are not saved for a restart.
func Unlisted() SubscribeOption {
	return func(o *subscribeOptions) { o.Unlisted = true }
}
