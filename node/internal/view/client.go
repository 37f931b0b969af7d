package view

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/node/internal/message"
	"github.com/hedgerow-p2p/hedgerow/node/internal/subscribe"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// An Until that lies no further back than justNow stands for the present, and a value may then be a moment newer.
const justNow = time.Second

// errPastUntil means that a view may have replaced the events that were the latest at a client's Until.
var errPastUntil = errors.New("the view has later events")

// A Client yields the latest events, then CaughtUp, and then the live events. It is safe for concurrent use.
type Client struct {
	source *subscribe.Subscription
	// cursor is nil if the client has read the past by itself.
	cursor       *member.Cursor
	readableFrom time.Time
	release      func()
	token        string

	// reading is held by the one goroutine that reads, and guards the fields below.
	reading   task.Mutex
	attribute string
	backlog   []*message.Message
	caughtUp  bool
	// newest says, for up to maxKeys values, which event the client has last been given. Its messages have no content.
	newest  map[string]message.Message
	maxKeys int
}

// Subscribe returns once the latest events are known, and the client is ready for the live ones. ctx limits only that wait.
// token names the client's, or is empty for the member.
func (all *Views) Subscribe(ctx context.Context, request subscribe.Request, attribute, token string) (*Client, error) {
	ctx, cancel := all.cfg.Tasks.WhileActive(ctx)
	defer cancel()
	w := all.cfg.Tasks.StartWait(request.OnWait)
	defer w.End()
	w.Set("the retained events of " + request.Type + ", to find the latest for each " + attribute)

	c := &Client{reading: task.NewMutex(), attribute: attribute, token: token, maxKeys: all.cfg.Limits.Keys, release: func() {}}
	since := request.Since
	// Across seats, a value's older event could otherwise follow its newer one.
	request.All, request.Ordered, request.TakesLate = true, true, true
	latest, err := all.startFromView(ctx, c, request)
	if errors.Is(err, errPastUntil) {
		latest = all.newTable(request.Type, attribute)
		if c.source, err = all.cfg.Subscriptions.Start(ctx, request); err == nil {
			c.readableFrom = c.source.ReadableFrom()
		}
	}
	if err != nil {
		return nil, err
	}
	if err := c.catchUp(ctx, &latest, all.cfg.Tasks); err != nil {
		_ = c.Close(err) // It fails only for a durable name.
		return nil, err
	}
	c.backlog, c.newest = latest.list(since), make(map[string]message.Message, len(latest.newest))
	for key, m := range latest.newest {
		c.newest[key] = placeOf(m)
	}
	if c.readableFrom.Before(since) {
		c.readableFrom = time.Time{}
	}
	return c, nil
}

// startFromView starts a client's subscription where a view stands, and returns a copy of the view's table.
func (all *Views) startFromView(ctx context.Context, c *Client, request subscribe.Request) (table, error) {
	ago := all.cfg.Tasks.Clock.Since(request.Until)
	exact := !request.Until.IsZero() && (ago < 0 || ago > justNow)
	for retired := false; ; {
		v, err := all.acquire(ctx, request, c.attribute, c.token)
		if err != nil {
			return table{}, err
		}
		latest, place, err := v.snapshot(ctx)
		if err == nil && exact && latest.hasAfter(request.Until) {
			err = errPastUntil
		} else if err == nil && !retired && latest.hasOpenGap() && v.source.Status().OpenGaps == 0 {
			// Nothing says whether a gap was filled or given up, so only reading the past again can tell.
			all.retire(v)
			err, retired = errRetired, true
		}
		if err == nil {
			request.Cursor = member.NewCursor(place, latest.oldest(), all.cfg.Tasks.Clock.Now(), 0)
			c.source, err = all.cfg.Subscriptions.Start(ctx, request)
		}
		if err == nil && c.source.Access() == v.source.Access() {
			c.cursor, c.readableFrom, c.release = request.Cursor, v.source.ReadableFrom(), sync.OnceFunc(func() { all.release(v) })
			return latest, nil
		}
		all.release(v)
		if err == nil {
			// The member's grants have changed, so the view may have too much of the past, or too little.
			c.source.End(errRetired)
			all.retire(v)
		} else if !errors.Is(err, errRetired) {
			return table{}, err
		}
	}
}

// catchUp adds to a table all that was published before the client was ready.
func (c *Client) catchUp(ctx context.Context, latest *table, tasks *task.Group) error {
	for {
		d, err := c.receive(ctx)
		switch {
		case d.CaughtUp, errors.Is(err, subscribe.ErrFinished):
			return nil
		case err == nil:
			err = latest.add(&d, tasks.Clock.Now())
		}
		if err != nil {
			return err
		}
	}
}

func (c *Client) receive(ctx context.Context) (subscribe.Delivery, error) {
	d, err := c.source.Next(ctx)
	if d.Ticket != 0 {
		c.cursor.Finish(0, d.Ticket)
		d.Ticket = 0
	}
	return d, err
}

// Next waits for the next delivery.
func (c *Client) Next(ctx context.Context) (subscribe.Delivery, error) {
	if c.reading.Lock(ctx) != nil {
		return subscribe.Delivery{}, ctx.Err()
	}
	defer c.reading.Unlock()
	switch live := c.source.Live(); {
	case live.Err() != nil:
		return subscribe.Delivery{}, context.Cause(live)
	case ctx.Err() != nil:
		return subscribe.Delivery{}, ctx.Err()
	case len(c.backlog) > 0:
		next := c.backlog[0].Clone()
		c.backlog[0], c.backlog = nil, c.backlog[1:]
		return subscribe.Delivery{Message: next}, nil
	case !c.caughtUp:
		c.caughtUp = true
		return subscribe.Delivery{CaughtUp: true}, nil
	}
	d, err := c.receive(ctx)
	if err == nil && d.Gap == nil {
		d.Late = c.isSuperseded(&d)
	}
	return d, err
}

// isSuperseded reports whether the client has had a newer event for the same value.
func (c *Client) isSuperseded(d *subscribe.Delivery) bool {
	key, present := d.Value(c.attribute)
	last, known := c.newest[key]
	if present && known && !isNewer(&d.Message, &last) {
		return true
	}
	if present && (known || len(c.newest) < c.maxKeys) {
		c.newest[key] = placeOf(&d.Message)
	}
	return false
}

func placeOf(m *message.Message) message.Message {
	return message.Message{Feed: m.Feed, Seq: m.Seq, Time: m.Time}
}

// Loop calls body with each delivery until it returns false. Otherwise it returns why there are no more.
func (c *Client) Loop(ctx context.Context, body func(subscribe.Delivery) bool) error {
	for {
		d, err := c.Next(ctx)
		if err != nil || !body(d) {
			return err
		}
	}
}

// Close ends the client's subscription with a cause.
func (c *Client) Close(cause error) error {
	c.release()
	return c.source.Close(cause)
}

// StartsInThePast is always true.
func (c *Client) StartsInThePast() bool { return true }

// ReadableFrom returns from when the member's grants let it read, if that leaves out retained events.
func (c *Client) ReadableFrom() time.Time { return c.readableFrom }

// NarrowedTo is that of the client's own subscription.
func (c *Client) NarrowedTo() string { return c.source.NarrowedTo() }

// Status is that of the client's own subscription, which has not read what the view had.
func (c *Client) Status() report.SubscriptionStatus { return c.source.Status() }
