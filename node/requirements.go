package node

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/abe"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

// errNoKey makes a gap of an event that may have been meant for the member.
var errNoKey = errors.New("the key server no longer issues the epoch's attribute keys")

// Readers lets only those subscribers read an event whose identity attributes
// meet a requirement, such as `role = "doctor" or clearance = "secret"`. Keys
// enforce it, and can express =, != and in; Publish gives ErrInvalid for the
// rest. Other subscribers skip the event, and those who forward it see the
// requirement.
//
// The first event under each requirement in an epoch takes about 50 ms longer.
func Readers(expr string) PublishOption {
	return func(o *publishOptions) { o.readers = append(o.readers, expr) }
}

// Publishers yields only the events of publishers whose identity attributes, as
// the key server has certified them, meet a requirement such as `site = "north"`.
// What others publish is passed over, and is never a gap. With several, a
// publisher must meet them all.
func Publishers(expr string) SubscribeOption {
	return func(o *subscribeOptions) { o.publishers = append(o.publishers, expr) }
}

// allOf reads requirements, one at least, and joins them by "and".
func allOf(whose string, texts []string, parse func(string) (*requirement.Expr, error)) (e *requirement.Expr, err error) {
	var parts []string
	for _, text := range texts {
		if e, err = parse(text); err != nil {
			break
		}
		parts = append(parts, "("+e.String()+")")
	}
	if err == nil && len(parts) > 1 {
		e, err = parse(strings.Join(parts, " and "))
	}
	if err != nil {
		return nil, invalidf("bad requirement on %s: %w", whose, err)
	}
	return e, nil
}

// requireReaders adds the readers part to a setting.
func (n *Node) requireReaders(ctx context.Context, parts *feed.Setting, epoch credentials.Epoch, texts []string) error {
	readers, err := allOf("readers", texts, abe.Parse)
	if err != nil {
		return err
	}
	public, err := n.attributePublic(ctx)
	parts.Readers = readers.String()
	parts.SealReaders = func(secret []byte) ([]byte, error) { return public.Seal(epoch, readers, secret) }
	return err
}

// attributesIn returns all that the member's key for an epoch may hold. They are
// not known while its statement is older than the epoch's generation, which a
// change of attributes may have begun.
func (n *Node) attributesIn(epoch credentials.Epoch) (attributes credentials.Attributes, known bool) {
	member := n.membership.Load().member
	return member.Attributes, member.Epoch.Generation >= epoch.Generation
}

// openReaders returns the secret in a wrap's readers part. It waits for the key.
func (s *Subscription) openReaders(f *feed.Feed, w *feed.Wrap) ([]byte, error) {
	encoded, err := s.keyToMeet(f, w.Readers)
	if err != nil {
		return nil, err
	}
	key, err := abe.ParseKey(encoded)
	if err != nil {
		return nil, err
	}
	secret, err := key.Open(f.Epoch, w.Readers, w.ReadersCiphertext)
	if err != nil {
		return nil, fmt.Errorf("%w: a wrap of feed %s: %w", drops.Unopenable, f.ID, err)
	}
	return secret, nil
}

// keyToMeet returns the member's attribute key, if that meets a requirement.
func (s *Subscription) keyToMeet(f *feed.Feed, readers *requirement.Expr) ([]byte, error) {
	n := s.node
	w := n.startWait(s.onWait)
	defer w.end()
	var key *wire.AttributeKey
	what := fmt.Sprintf("the key server, for the key to events that %q limits to some readers", f.PublisherName)
	err := n.askKeyServerFor(s.live, w, what, func(ctx context.Context) (err error) {
		if key, err = n.keyIfMet(ctx, f.Epoch, readers); errors.Is(err, client.ErrClock) {
			// A subscription that is under way waits for the clock, as its renewals do.
			return kindError{client.ErrUnreachable, err}
		}
		return err
	}, func() bool { return false })
	switch {
	case err != nil:
		return nil, err
	case key == nil:
		return nil, errNoKey
	case !readers.Matches(credentials.AttributesFrom(key.GetAttributes())):
		return nil, feed.ErrWithheld // The member did not have them then.
	}
	return key.GetKey(), nil
}

// keyIfMet asks for an attribute key only if the member meets the requirement.
func (n *Node) keyIfMet(ctx context.Context, epoch credentials.Epoch, readers *requirement.Expr) (*wire.AttributeKey, error) {
	if _, known := n.attributesIn(epoch); !known {
		if err := n.refreshMembership(ctx); err != nil {
			return nil, err
		}
	}
	switch attributes, known := n.attributesIn(epoch); {
	case !known:
		return nil, fmt.Errorf("%w: it has yet to hear of the latest rotation", client.ErrUnreachable)
	case !readers.Matches(attributes):
		return nil, feed.ErrWithheld
	}
	defer n.keepAttributeKeys()
	return n.attributeKey(ctx, epoch)
}
