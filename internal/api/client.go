package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/oserr"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// ErrStopped means that the node closed or died while in use.
var ErrStopped = errors.New("the node has stopped")

// A Client talks to the process that runs in a state folder. A refusal is an
// *endpoint.StatusError.
type Client struct {
	*endpoint.Client
	// PublishTimeout is how long Publish lets the node wait without progress.
	// Zero leaves it to the node.
	PublishTimeout time.Duration
	// RequireStored has each Publish flush, and wait for a relay to store its events.
	RequireStored bool
	// Readers are requirements that Publish puts on those who read its events.
	Readers []string
	// Audience has Publish seal its events to the node's audience for their type.
	Audience bool
}

// Connect finds the process that runs in dir, or returns endpoint.ErrNotRunning.
func Connect(ctx context.Context, dir string) (*Client, error) {
	c, err := endpoint.Connect(ctx, dir)
	if err != nil {
		return nil, err
	}
	return &Client{Client: c}, nil
}

// Dial returns a client of the process at a URL. See endpoint.Dial.
func Dial(url, token, caFile string) (*Client, error) {
	c, err := endpoint.Dial(url, token, caFile)
	if err != nil {
		return nil, err
	}
	return &Client{Client: c}, nil
}

func get[T any](ctx context.Context, c *Client, path string) (T, error) {
	var answer T
	err := c.GetJSON(ctx, path, &answer)
	return answer, err
}

// call sends a request, and decodes its answer.
func call[T any](ctx context.Context, c *Client, method, path string, body io.Reader) (answer T, err error) {
	response, err := c.Do(ctx, method, path, body)
	if err != nil {
		return answer, connectionError(ctx, err)
	}
	defer response.Body.Close()
	if err := endpoint.ReadError(response); err != nil || response.StatusCode == http.StatusNoContent {
		return answer, err
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return answer, fmt.Errorf("reading the node's answer (%s): %w", response.Status, err)
	}
	return answer, nil
}

// command sends a request that has no answer but its status.
func (c *Client) command(ctx context.Context, method, path string) error {
	_, err := call[struct{}](ctx, c, method, path, nil)
	return err
}

// Status returns what the node is doing.
func (c *Client) Status(ctx context.Context) (report.Status, error) {
	return get[report.Status](ctx, c, "/v1/status")
}

// Topology returns the node's seats and their neighbours.
func (c *Client) Topology(ctx context.Context) (report.Topology, error) {
	return get[report.Topology](ctx, c, "/debug/topology")
}

// LocalTopology returns the node's own seats, for which it calls nobody.
func (c *Client) LocalTopology(ctx context.Context) (report.Topology, error) {
	return get[report.Topology](ctx, c, "/debug/topology?local=true")
}

// Schema returns the network's event types.
func (c *Client) Schema(ctx context.Context) (Schema, error) {
	return get[Schema](ctx, c, "/v1/schema")
}

// stream opens a response that stays open.
func (c *Client) stream(ctx context.Context, path string) (io.ReadCloser, error) {
	response, err := c.Do(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		return nil, endpoint.ReadError(response)
	}
	return response.Body, nil
}

// Lease keeps a node that stays only for its clients running until the lease
// is closed. The lease outlives ctx, which bounds only the asking.
func (c *Client) Lease(ctx context.Context) (io.Closer, error) {
	held, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	return c.stream(held, "/v1/lease")
}

// Publish sends events and, with flush, waits until the roots have them.
// Rejected records are part of the result, and no error. If the request stops
// short, the result says how far it came.
func (c *Client) Publish(ctx context.Context, typ string, jsonLines []byte, flush bool) (PublishResult, error) {
	return c.PublishWith(ctx, typ, jsonLines, PublishOptions{Flush: flush})
}

// PublishOptions are those of one request.
type PublishOptions struct {
	Flush bool
	// Digest, if set, is the SchemaDigest that the events were made for. Under any other schema the node stops,
	// which is no error: the result then has its schema, and says how far it came.
	Digest string
	// Key, if set, is the idempotency key. After is the Position of the part before, and More says that another follows.
	Key, After string
	More       bool
}

// PublishWith is Publish with more options.
func (c *Client) PublishWith(ctx context.Context, typ string, jsonLines []byte, options PublishOptions) (PublishResult, error) {
	// Each line is one event, even if it looks like a document that wraps several.
	path := "/v1/publish/" + url.PathEscape(typ) + "?records=.&flush=" + strconv.FormatBool(options.Flush || c.RequireStored)
	if options.Digest != "" {
		path += "&schema=" + options.Digest
	}
	header := http.Header{}
	if options.Key != "" {
		header.Set(IdempotencyKey, options.Key)
		path += "&after=" + url.QueryEscape(options.After) + "&more=" + strconv.FormatBool(options.More)
	}
	if c.RequireStored {
		path += "&require_stored=true"
	}
	for _, expr := range c.Readers {
		path += "&readers=" + url.QueryEscape(expr)
	}
	if c.Audience {
		path += "&audience=true"
	}
	if c.PublishTimeout > 0 {
		path += "&timeout=" + url.QueryEscape(c.PublishTimeout.String())
	}
	response, err := c.Send(ctx, http.MethodPost, path, bytes.NewReader(jsonLines), header)
	if err != nil {
		return PublishResult{}, connectionError(ctx, err)
	}
	defer response.Body.Close()
	var result PublishResult
	if err := json.NewDecoder(response.Body).Decode(&result); err != nil {
		return result, fmt.Errorf("reading the node's answer (%s): %w", response.Status, err)
	}
	if result.Error != "" && result.Schema == "" {
		return result, &endpoint.StatusError{Status: response.StatusCode, Message: result.Error}
	}
	return result, nil
}

func connectionError(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), oserr.IsPeerGone(err):
		return ErrStopped
	}
	return fmt.Errorf("talking to the node: %w", err)
}

// StatusOf returns the HTTP status that stands for an error envelope's code.
func StatusOf(code string) int {
	switch code {
	case CodeDenied:
		return http.StatusForbidden
	case CodeInvalid:
		return http.StatusBadRequest
	case CodeInUse:
		return http.StatusConflict
	case CodeLimit:
		return http.StatusTooManyRequests
	}
	return http.StatusServiceUnavailable
}
