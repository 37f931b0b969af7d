package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/abe"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/coverage"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
)

// maxListedRejections bounds an answer. Further rejections are only counted.
const maxListedRejections = 1000

// A publishRequest is one POST to /v1/publish.
type publishRequest struct {
	typ   string
	flush bool
	// timeout bounds each wait for the network, not the whole request.
	timeout time.Duration
	options PublishOptions
	// attrs is set if the body is a payload that is not read for attributes.
	attrs map[string]any

	result   api.PublishResult
	denied   bool
	coverage *coverage.Tally
}

func (s *Server) publish(w http.ResponseWriter, r *http.Request) {
	t, ok := s.accept(w, r, append([]string{"flush", "require_stored", "timeout", "readers", "audience", "attrs"}, textParameters...)...)
	if !ok {
		return
	}
	p := &publishRequest{typ: t.Name, result: api.PublishResult{Rejected: []api.Rejection{}}}
	format, err := readBodyFormat(r)
	if err := cmp.Or(err, p.setOptions(r)); err != nil {
		endpoint.WriteError(w, http.StatusBadRequest, err)
		return
	}
	if format.csv {
		// CSV has no types of its own. If the node had yet to hear of a new attribute, it would
		// publish that column as strings.
		if latest, err := s.schemas.typeIn(s.node.LatestSchema(r.Context()), t.Name); err == nil {
			t = latest
		}
	}
	format.Note = p.warn
	p.coverage = coverage.New(t)
	input := format.read(r.Body, t)
	if r.URL.Query().Has("attrs") {
		var record records.Record
		p.attrs, record, ok = readOpaque(w, r)
		if !ok {
			return
		}
		input = func(yield func(records.Record, error) bool) { yield(record, nil) }
	}

	status := http.StatusOK
	switch err := p.run(r.Context(), s.node, input); {
	case err != nil:
		status, p.result.Error = httpStatusOf(err), forClient(err).Error()
	case p.denied:
		status = http.StatusForbidden
	case len(p.result.Rejected) > 0 || p.result.Error != "":
		status = http.StatusUnprocessableEntity
	}
	if warning := p.coverage.Warning(!format.csv && p.result.Accepted == 1); warning != "" {
		p.warn(warning)
	}
	endpoint.WriteJSON(w, status, p.result)
}

func (p *publishRequest) warn(warning string) { p.result.Warnings = append(p.result.Warnings, warning) }

func (p *publishRequest) setOptions(r *http.Request) (err error) {
	query := r.URL.Query()
	if query.Has("readers") {
		// A bad requirement refuses the request, before any of its events is read.
		readers, err := requirement.ParseAll(query["readers"], abe.Parse)
		if err != nil {
			return fmt.Errorf("bad requirement on readers: %w", err)
		}
		p.options.Readers = []string{readers.String()}
	}
	if query.Has("audience") {
		if p.options.Audience, err = strconv.ParseBool(query.Get("audience")); err != nil {
			return errors.New("audience is true or false")
		}
	}
	if p.flush, err = strconv.ParseBool(cmp.Or(query.Get("flush"), "true")); err != nil {
		return errors.New("flush is true or false")
	}
	if p.options.RequireStored, err = strconv.ParseBool(cmp.Or(query.Get("require_stored"), "false")); err != nil {
		return errors.New("require_stored is true or false")
	}
	if p.options.RequireStored && !p.flush {
		return errors.New("require_stored needs a flush; leave out flush=false")
	}
	if p.timeout, err = time.ParseDuration(cmp.Or(query.Get("timeout"), "30s")); err != nil || p.timeout <= 0 {
		return errors.New("timeout is a positive duration, such as 30s")
	}
	return nil
}

// run publishes the input. Its error is the node's; what is wrong with the
// input goes into the result.
func (p *publishRequest) run(ctx context.Context, node Node, input iter.Seq2[records.Record, error]) error {
	var publisher Publisher
	err := p.wait(ctx, func(ctx context.Context) (err error) {
		publisher, err = node.OpenPublisher(ctx, p.typ, p.options)
		return err
	})
	if err != nil {
		return err
	}
	for record, err := range input {
		if bad, ok := errors.AsType[*records.Error](err); ok {
			p.reject(api.Rejection{Line: bad.Line, Field: bad.Field, Error: bad.Err.Error()})
		} else if err != nil {
			p.result.Error = err.Error()
		} else if err := p.publish(ctx, publisher, record); err != nil {
			return err
		}
	}
	if !p.flush {
		return nil
	}
	return p.wait(ctx, func(ctx context.Context) (err error) {
		p.result.Roots, p.result.Stalled, err = publisher.Flush(ctx)
		return err
	})
}

func (p *publishRequest) publish(ctx context.Context, publisher Publisher, record records.Record) error {
	err := p.wait(ctx, func(ctx context.Context) error {
		return publisher.Publish(ctx, p.attrs, record.JSON)
	})
	if bad, ok := errors.AsType[*Refusal](err); ok {
		p.reject(api.Rejection{Line: record.Line, Field: bad.Field, Error: bad.Err.Error(), Denied: errors.Is(err, errkind.ErrDenied)})
		return nil
	}
	if err != nil {
		return err
	}
	p.result.Accepted++
	if p.attrs == nil {
		p.coverage.Add(record.JSON, record.Values)
	}
	return nil
}

func (p *publishRequest) reject(r api.Rejection) {
	p.denied = p.denied || r.Denied
	r.Record = p.result.Accepted + len(p.result.Rejected) + p.result.Unlisted + 1
	if len(p.result.Rejected) < maxListedRejections {
		p.result.Rejected = append(p.result.Rejected, r)
	} else {
		p.result.Unlisted++
	}
}

// wait gives a step the request's timeout, and explains running out of it.
func (p *publishRequest) wait(request context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(request, p.timeout)
	defer cancel()
	err := step(ctx)
	switch {
	case err == nil, !errors.Is(err, ctx.Err()):
		return err
	case request.Err() != nil:
		return context.Cause(request)
	}
	return fmt.Errorf("gave up after %s: %s", p.timeout, strings.TrimSuffix(err.Error(), ": "+ctx.Err().Error()))
}
