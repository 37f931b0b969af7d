// Package token keeps the tokens by which other programs use part of a node, and decides what each allows.
package token

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

const (
	// MaxTokens is how many a node keeps, and maxGrants how many grants each may have.
	MaxTokens = 256
	maxGrants = 64
	// secretPrefix lets people, and scanners for leaked secrets, tell what a secret is for.
	secretPrefix = "hrt_"
)

// A Member is what a token must stay within.
type Member struct {
	Schema             *schema.Schema
	Subscribe, Publish []string
}

// Tokens are a node's tokens. They are safe for concurrent use.
type Tokens struct {
	tasks *task.Group
	store *store.Store

	// changing is held while the disk is written, and mu only while the maps are used, so that no login waits for the disk.
	changing sync.Mutex
	mu       sync.Mutex
	byName   map[string]*Token
	byHash   map[string]*Token
}

// Load reads the tokens in a store.
func Load(tasks *task.Group, s *store.Store) (*Tokens, error) {
	all := &Tokens{tasks: tasks, store: s, byName: map[string]*Token{}, byHash: map[string]*Token{}}
	saved, err := s.Tokens()
	for _, t := range saved {
		all.activate(t)
	}
	return all, err
}

// hashOf needs no salt or stretching, since a secret has 128 random bits.
func hashOf(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

func (all *Tokens) activate(saved store.Token) {
	t := &Token{Token: saved.Token, hash: string(saved.Hash)}
	t.valid, t.end = context.WithCancelCause(all.tasks.Active())
	if !t.Expires.IsZero() {
		all.tasks.Go(func() {
			for !all.expireIfDue(t) && all.tasks.Clock.Sleep(t.valid, all.tasks.Clock.Until(t.Expires)) {
			}
		})
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.byName[t.Name], all.byHash[t.hash] = t, t
}

func (all *Tokens) expireIfDue(t *Token) (expired bool) {
	if expired = !t.Expires.IsZero() && all.tasks.Clock.Until(t.Expires) <= 0; expired {
		t.end(errkind.Deniedf("the token %q has expired; ask the node's owner for a new one", t.Name))
	}
	return expired
}

func (all *Tokens) forget(t *Token) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byName, t.Name)
	delete(all.byHash, t.hash)
}

func (all *Tokens) named(name string) *Token {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byName[name]
}

// Add makes a token, and returns its secret. It replaces one with the same name only if that has expired.
func (all *Tokens) Add(wanted report.Token, member Member) (secret string, err error) {
	wanted.Created = all.tasks.Clock.Now().UTC()
	if wanted, err = check(wanted, member); err != nil {
		return "", err
	}
	all.changing.Lock()
	defer all.changing.Unlock()
	old := all.named(wanted.Name)
	switch {
	case old != nil && !all.expireIfDue(old):
		return "", errkind.With(errkind.ErrTokenExists,
			fmt.Errorf("there is a token %q already; choose another name, or first run `hedgerow token rm %[1]s`", old.Name))
	case old == nil && len(all.List()) >= MaxTokens:
		return "", errkind.Invalidf("a node keeps at most %d tokens; remove one with `hedgerow token rm NAME`", MaxTokens)
	}
	secret = secretPrefix + rand.Text()
	saved := store.Token{Token: wanted, Hash: hashOf(secret)}
	if err := all.store.SaveToken(saved); err != nil {
		return "", fmt.Errorf("cannot save the token: %w", err)
	}
	if old != nil {
		all.forget(old)
	}
	all.activate(saved)
	return secret, nil
}

// Remove withdraws a token. It does so even if the disk fails, but the token is then back after a restart.
func (all *Tokens) Remove(name string) error {
	all.changing.Lock()
	defer all.changing.Unlock()
	t := all.named(name)
	if t == nil {
		return errkind.Invalidf("%w %.80q; `hedgerow token ls` lists them", errkind.ErrUnknownToken, name)
	}
	t.end(errkind.Deniedf("the token %q has been withdrawn; ask the node's owner for a new one", t.Name))
	if err := all.store.DeleteToken(name); err != nil {
		return fmt.Errorf("the token %q works no more, but would after a restart, so remove it again: %w", name, err)
	}
	all.forget(t)
	return nil
}

// Login returns the token that has a secret, or an ErrDenied.
func (all *Tokens) Login(secret string) (*Token, error) {
	all.mu.Lock()
	t := all.byHash[string(hashOf(secret))]
	all.mu.Unlock()
	if t == nil {
		return nil, errkind.Deniedf("the node has no such token; it may have been withdrawn")
	}
	all.expireIfDue(t)
	return t, t.Err()
}

// List returns the tokens by name, expired ones too.
func (all *Tokens) List() []report.Token {
	all.mu.Lock()
	defer all.mu.Unlock()
	list := make([]report.Token, 0, len(all.byName))
	for _, t := range all.byName {
		list = append(list, t.Describe())
	}
	slices.SortFunc(list, func(a, b report.Token) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

// Describe returns a copy that the caller may change.
func (t *Token) Describe() report.Token {
	described := t.Token
	described.Subscribe, described.Publish = slices.Clone(t.Subscribe), slices.Clone(t.Publish)
	return described
}

// check returns a token with its grants in their standard spelling.
func check(t report.Token, member Member) (_ report.Token, err error) {
	switch err := input.CheckTokenName(t.Name); {
	case err != nil:
		return t, errkind.Invalidf("%w", err)
	case len(t.Subscribe)+len(t.Publish) == 0 && !t.Metrics:
		return t, errkind.Invalidf("the token would allow nothing; give it a grant to subscribe or publish, or metrics")
	case len(t.Subscribe)+len(t.Publish) > maxGrants:
		return t, errkind.Invalidf("a token may have at most %d grants; join some with \"or\"", maxGrants)
	case !t.Expires.IsZero() && !t.Expires.After(t.Created):
		return t, errkind.Invalidf("the token would have expired already; give a time to come")
	}
	t.Expires = t.Expires.UTC()
	if t.Subscribe, err = checkGrants("subscribe", t.Subscribe, member.Schema, member.Subscribe); err != nil {
		return t, err
	}
	t.Publish, err = checkGrants("publish", t.Publish, member.Schema, member.Publish)
	return t, err
}

func checkGrants(verb string, texts []string, s *schema.Schema, members []string) (checked []string, err error) {
	for _, text := range texts {
		grant, err := credentials.ParseGrant(s, text)
		if err != nil {
			return nil, errkind.Invalidf("bad grant to %s: %w", verb, err)
		}
		switch narrowedTo, err := credentials.Narrow(grant.Filter, grantsOf(grant.Type, members)); {
		case narrowedTo != "", errors.Is(err, credentials.ErrDenied):
			held := cmp.Or(strings.Join(forType(grant.Type.Name, members), "; "), "none for "+grant.Type.Name)
			return nil, errkind.Deniedf("`%s` goes beyond this member's own grants to %s (%s); narrow it, or ask for a wider grant",
				grant, verb, held)
		case err != nil:
			return nil, errkind.Invalidf("bad grant to %s: %w", verb, err)
		}
		checked = append(checked, grant.String())
	}
	return checked, nil
}
