package api

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
)

// SubscribeOptions are the parameters of a subscription besides its filter.
type SubscribeOptions struct {
	Ordered bool
	Since   time.Time
	// All stands in place of Since, for all that is retained.
	All bool
	// Until, if set, is when the subscription ends.
	Until time.Time
	// Durable names a cursor, which moves only as far as Acknowledge says.
	Durable string
	// Publishers are requirements, all of which a publisher must meet.
	Publishers []string
}

// The words that since and until take in place of a time.
const (
	SinceAll = "all"
	UntilNow = "now"
)

// ParseSince reads a duration before now, an RFC 3339 time, or SinceAll.
func ParseSince(text string, now time.Time) (since time.Time, all bool, err error) {
	if text == SinceAll {
		return time.Time{}, true, nil
	}
	since, err = parseTime(text, now, SinceAll)
	return since, false, err
}

// ParseUntil reads a duration before now, an RFC 3339 time, or UntilNow.
func ParseUntil(text string, now time.Time) (time.Time, error) {
	if text == UntilNow {
		return now, nil
	}
	return parseTime(text, now, UntilNow)
}

// parseTime names word in its error, as what the caller takes besides.
func parseTime(text string, now time.Time, word string) (time.Time, error) {
	if ago, err := input.ParseDuration(text); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return at, fmt.Errorf("%.40q is not how long ago, like 90m or 2d, nor a time like 2026-01-31T08:00:00Z, nor %q",
			text, word)
	}
	// The zero time would stand for none at all.
	if earliest := time.Unix(0, 0); at.Before(earliest) {
		return earliest, nil
	}
	return at, nil
}

// Subscribe is SubscribeWith without options.
func (c *Client) Subscribe(ctx context.Context, typ, filter string) iter.Seq2[Envelope, error] {
	return c.SubscribeWith(ctx, typ, filter, SubscribeOptions{})
}

// SubscribeWith yields a subscription's envelopes, up to one of KindEnd or one error. An error
// envelope comes with that error. A durable stream stays open for acknowledgements until the
// loop's body has returned for the last envelope.
func (c *Client) SubscribeWith(ctx context.Context, typ, filter string, options SubscribeOptions) iter.Seq2[Envelope, error] {
	query := url.Values{"filter": {filter}, "publishers": options.Publishers}
	if options.Ordered {
		query.Set("ordered", "true")
	}
	if !options.Since.IsZero() {
		query.Set("since", options.Since.UTC().Format(time.RFC3339Nano))
	}
	if options.All {
		query.Set("since", SinceAll)
	}
	if !options.Until.IsZero() {
		query.Set("until", options.Until.Format(time.RFC3339Nano))
	}
	if options.Durable != "" {
		query.Set("durable", options.Durable)
		query.Set("ack", "true")
		if query.Has("until") {
			query.Set("keep_open", "true")
		}
	}
	return func(yield func(Envelope, error) bool) {
		body, err := c.stream(ctx, "/v1/subscribe/"+url.PathEscape(typ)+"?"+query.Encode())
		if err != nil {
			yield(Envelope{}, err)
			return
		}
		defer body.Close()
		for decoder := json.NewDecoder(body); ; {
			var envelope Envelope
			if err := decoder.Decode(&envelope); err != nil {
				yield(Envelope{}, connectionError(ctx, err))
				return
			}
			if envelope.Kind == KindError {
				yield(envelope, &endpoint.StatusError{Status: StatusOf(envelope.Code), Message: envelope.Error})
				return
			}
			if !yield(envelope, nil) || envelope.Kind == KindEnd {
				return
			}
		}
	}
}

// Acknowledge moves a durable cursor past an envelope and all before it. Their
// stream must still be open.
func (c *Client) Acknowledge(ctx context.Context, name string, ack uint64) error {
	return c.command(ctx, http.MethodPost, "/v1/durable/"+url.PathEscape(name)+"/ack/"+strconv.FormatUint(ack, 10))
}

// Forget deletes the cursor of a durable name.
func (c *Client) Forget(ctx context.Context, name string) error {
	return c.command(ctx, http.MethodDelete, "/v1/durable/"+url.PathEscape(name))
}

func (c *Client) command(ctx context.Context, method, path string) error {
	response, err := c.Do(ctx, method, path, nil)
	if err != nil {
		return connectionError(ctx, err)
	}
	defer response.Body.Close()
	return endpoint.ReadError(response)
}
