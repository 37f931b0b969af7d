package directory

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// maxAhead is how far in the future a version may lie. The author's clock and
// the reader's may each be off by the skew, in opposite directions.
const maxAhead = 2 * credentials.Skew

// maxUncertified bounds the part of a record that its author is free to fill, which is all but
// the statement, feed header and bulletin. It fits a contact and a request. Every peer holds
// every record, so a member must not be able to pad its own.
const maxUncertified = 8 << 10

// Verify checks a record's signatures and its author's right to make it.
// Certificates are judged at the time of the record, which may outlive them.
// Every error carries a drops.Reason.
func Verify(a *cert.Authority, feeds *feed.Verifier, signed *wire.SignedRecord, now time.Time) (*Record, error) {
	if size := proto.Size(signed); size > wire.MaxRecord {
		return nil, fmt.Errorf("%w: record of %d bytes, limit %d", drops.Oversized, size, wire.MaxRecord)
	}
	var body wire.Record
	if err := wire.Unmarshal(signed.GetRecord().GetBody(), &body); err != nil {
		return nil, fmt.Errorf("record: %w", err)
	}
	certified := len(signed.GetStatement().GetBody()) + len(body.GetFeed().GetHeader().GetBody()) +
		len(body.GetBulletin().GetBody())
	if rest := proto.Size(signed) - certified; rest > maxUncertified {
		return nil, fmt.Errorf("%w: record of %d bytes beside its certificates, limit %d",
			drops.Oversized, rest, maxUncertified)
	}
	made := time.Unix(0, body.GetVersion())
	verifyAuthor := a.Member
	if body.GetFeed() != nil {
		// A head leads to retained events, so it must outlive a rekey even if its publisher never comes back.
		verifyAuthor = a.PastMember
	}
	author, err := verifyAuthor(signed.GetStatement(), made)
	if err != nil {
		return nil, fmt.Errorf("record's author: %w", err)
	}
	if err := cert.Verify(a.Network(), cert.RecordDomain, author.Peer, signed.GetRecord()); err != nil {
		return nil, fmt.Errorf("record of %q: %w", author.Name, err)
	}

	r := &Record{Author: author, Version: body.GetVersion(), Expires: time.UnixMilli(body.GetExpires()), Signed: signed}
	switch {
	case made.Sub(now) > maxAhead:
		err = fmt.Errorf("%w: dated %s ahead of this clock, limit %s; set both clocks",
			drops.NotPermitted, made.Sub(now).Round(time.Second), maxAhead)
	case !now.Before(r.Expires):
		err = fmt.Errorf("%w: ended %s ago by this clock", drops.Expired, now.Sub(r.Expires).Round(time.Second))
	case body.GetRoot() != nil:
		r.Root, err = verifyRoot(r, &body)
	case body.GetFeed() != nil:
		r.Feed, err = verifyFeed(r, &body, feeds)
	case body.GetBulletin() != nil && !author.KeyServer:
		err = fmt.Errorf("%w: only a key server may put a bulletin", drops.NotPermitted)
	case body.GetBulletin() != nil:
		r.Bulletin, err = a.Bulletin(body.GetBulletin())
	case body.GetRelay() != nil && (!author.Relay || r.Expires.After(made.Add(RootTTL))):
		err = fmt.Errorf("%w: only a relay may say that it is one, and for %s at most", drops.NotPermitted, RootTTL)
	case body.GetRelay() != nil:
		r.Relay = &Relay{Contact: body.GetContact()}
	default:
		err = fmt.Errorf("%w: neither a root, a feed, a relay nor a bulletin", drops.Malformed)
	}
	if err != nil {
		return nil, fmt.Errorf("record of %q: %w", author.Name, err)
	}
	return r, nil
}

// RootExpiry returns the latest that a root record made at a time may end. A
// root ends with its author's statement. A withdrawal does not, because it
// must outlast whatever it replaced.
func RootExpiry(author *cert.Member, root *wire.RootRecord, made time.Time) time.Time {
	expires := made.Add(RootTTL)
	if lapses := author.Ends.Add(credentials.Grace); root.GetRequest() != nil && lapses.Before(expires) {
		expires = lapses
	}
	return time.UnixMilli(expires.UnixMilli())
}

func verifyRoot(r *Record, body *wire.Record) (*overlay.Root, error) {
	root, request := body.GetRoot(), body.GetRoot().GetRequest()
	if slots := RootSlots(r.Author.Relay); root.GetSlot() >= uint32(slots) {
		return nil, fmt.Errorf("%w: slot %d, but the member has %d slots for roots", drops.OverLimit, root.GetSlot(), slots)
	}
	if r.Expires.After(RootExpiry(r.Author, root, time.Unix(0, r.Version))) {
		return nil, fmt.Errorf("%w: a root may outlast neither %s nor its author's statement", drops.NotPermitted, RootTTL)
	}
	if request != nil {
		if peer.ID(request.GetPeer()) != r.Author.Peer {
			return nil, fmt.Errorf("%w: the root's request is another peer's", drops.Forged)
		}
		if !slices.Contains(r.Author.SeatTypes, request.GetType()) {
			return nil, fmt.Errorf("%w: no grant to hold seats of type %.64q", drops.NotPermitted, request.GetType())
		}
		request.Contact = body.GetContact()
	}
	return &overlay.Root{
		Peer:     r.Author.Peer,
		Slot:     root.GetSlot(),
		Request:  request,
		Children: int(root.GetChildren()),
		Relay:    r.Author.Relay,
	}, nil
}

func verifyFeed(r *Record, body *wire.Record, feeds *feed.Verifier) (*Feed, error) {
	state, made := body.GetFeed(), time.Unix(0, r.Version)
	f, err := feeds.Feed(state.GetHeader(), made)
	if errors.Is(err, drops.Expired) && (state.GetClosed() || state.GetAbandoned()) {
		// A member that may still publish the type can say how an old feed ended, and where it can now be asked for it.
		old, oldErr := feeds.Feed(state.GetHeader(), time.Time{})
		if oldErr == nil && slices.Contains(r.Author.PublishTypes, old.Type) {
			f, err = old, nil
		}
	}
	if err != nil {
		return nil, err
	}
	if f.Publisher != r.Author.Peer {
		return nil, fmt.Errorf("%w: the feed is another publisher's", drops.Forged)
	}
	if r.Expires.After(FeedExpiry(f.Ends, schema.MaxRetain)) {
		return nil, fmt.Errorf("%w: a feed's record may not outlast the longest retention", drops.NotPermitted)
	}
	head := &Feed{
		Feed: f, Last: state.GetLast(), Closed: state.GetClosed(), Abandoned: state.GetAbandoned(),
		Contact: body.GetContact(), Heard: made,
	}
	if ended := state.GetEndedNs(); ended != 0 {
		head.Ended = time.Unix(0, ended)
	}
	return head, nil
}
