package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
)

// A typing is the event type by which pub reads its records. Each request names the
// schema by its digest, so the node never publishes them under another.
type typing struct {
	typ    *schema.Type
	digest string
}

func newTyping(source, name string) (*typing, error) {
	s, err := schema.Parse(source)
	if err != nil {
		return nil, fmt.Errorf("the node's schema: %w", err)
	}
	t, err := s.Type(name)
	if err != nil {
		return nil, usageError(err)
	}
	return &typing{t, api.SchemaDigest(source)}, nil
}

// follow takes up a schema that the node has answered with.
func (p *publisher) follow(source string) error {
	t, err := newTyping(source, p.typing.Load().typ.Name)
	if err == nil {
		p.typing.Store(t)
	}
	return err
}

// checkSchema finds out about a change while there is no record to send.
// It reports no error, since the next request meets the same one.
func (p *publisher) checkSchema(ctx context.Context) {
	t := p.typing.Load()
	if result, _ := p.node.PublishWith(ctx, t.typ.Name, nil, api.PublishOptions{Digest: t.digest}); result.Schema != "" {
		_ = p.follow(result.Schema)
	}
}

// retype reads again those records of the chunk that were read before the schema changed.
func (p *publisher) retype(t *schema.Type) {
	for i := range p.chunk {
		r := &p.chunk[i]
		if r.record.Type == nil || r.record.Type == t {
			continue
		}
		r.record, r.err = p.reader.Retype(r.record)
		if _, bad := errors.AsType[*records.Error](r.err); r.err != nil && !bad {
			p.chunk, p.misfit = p.chunk[:i], r.err
			return
		}
	}
}
