package token

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// A Token decides what its holder may do. A nil Token stands for the member itself, and allows everything.
// It is safe for concurrent use.
type Token struct {
	report.Token
	hash string
	// valid ends when the token is removed or expires, or the node closes. Its cause says which.
	valid context.Context
	end   context.CancelCauseFunc
	// published has the grants to publish for the type that was last asked about.
	published atomic.Pointer[typeGrants]
}

type typeGrants struct {
	typ    *schema.Type
	grants []credentials.Grant
}

// Valid ends when the token is removed or expires, or the node closes.
func (t *Token) Valid() context.Context {
	if t == nil {
		return context.Background()
	}
	return t.valid
}

// Err returns why Valid has ended, or nil.
func (t *Token) Err() error {
	if t == nil || t.valid.Err() == nil {
		return nil
	}
	return context.Cause(t.valid)
}

// Scope is the token's name, or empty for the member. Idempotency keys and limits go by it.
func (t *Token) Scope() string {
	if t == nil {
		return ""
	}
	return t.Name
}

// grantsOf reads those of some grants that are for a type. One that the schema has made meaningless allows nothing.
func grantsOf(typ *schema.Type, all []string) (grants []credentials.Grant) {
	for _, text := range all {
		if name, condition, _ := strings.Cut(text, ":"); name == typ.Name {
			if f, err := filter.Parse(typ, condition); err == nil {
				grants = append(grants, credentials.Grant{Type: typ, Filter: f})
			}
		}
	}
	return grants
}

func forType(typ string, grants []string) []string {
	return slices.DeleteFunc(slices.Clone(grants), func(grant string) bool { return input.GrantType(grant) != typ })
}

// MaySubscribe refuses a type that the token may not read at all. It does not give away whether the type exists.
func (t *Token) MaySubscribe(typ string) error {
	if t == nil {
		return nil
	}
	return t.checkType("subscribe to", typ, t.Subscribe)
}

// MayPublish is the same for a type that it may not publish at all.
func (t *Token) MayPublish(typ string) error {
	if t == nil {
		return nil
	}
	return t.checkType("publish", typ, t.Publish)
}

func (t *Token) checkType(verb, typ string, grants []string) error {
	if err := t.Err(); err != nil || len(forType(typ, grants)) > 0 {
		return err
	}
	return errkind.Deniedf("the token %q may not %s %.80q; ask the node's owner for one that may", t.Name, verb, typ)
}

// Narrow returns what the token's grants leave of a filter, or nothing if they cover it.
func (t *Token) Narrow(typ *schema.Type, f *filter.Expr) (narrowedTo string, err error) {
	if t == nil {
		return "", nil
	}
	switch narrowedTo, err = credentials.Narrow(f, grantsOf(typ, t.Subscribe)); {
	case errors.Is(err, credentials.ErrDenied):
		return "", errkind.Deniedf("the filter lies wholly outside the token's grant (%s); change it, or ask for a wider token",
			strings.Join(forType(typ.Name, t.Subscribe), "; "))
	case err != nil:
		return "", errkind.Invalidf("%w", err)
	}
	return narrowedTo, nil
}

// CheckEvent refuses to publish an event that is outside the token's grants.
func (t *Token) CheckEvent(typ *schema.Type, values schema.Values) error {
	if t == nil {
		return nil
	}
	known := t.published.Load()
	if known == nil || known.typ != typ {
		known = &typeGrants{typ, grantsOf(typ, t.Publish)}
		t.published.Store(known)
	}
	if slices.ContainsFunc(known.grants, func(g credentials.Grant) bool { return g.Filter.Matches(values) }) {
		return nil
	}
	return errkind.Deniedf("the event is outside the token's grant: %s", strings.Join(forType(typ.Name, t.Publish), "; "))
}
