package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/abe"
	"github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/fease"
	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

// values are what a reader makes of some bytes. They count only without an error.
type values map[string]any

// formats has, for each kind of vector, what the network's reader does with it.
var formats = map[string]func(*network, []byte) (values, error){
	"statement":     decoded((*network).readStatement),
	"advertisement": decoded((*network).readAdvertisement),
	"bulletin":      decoded((*network).readBulletin),
	"passport":      decoded((*network).readPassport),
	"audience_key":  decoded((*network).readAudienceKey),
	"record":        decoded((*network).readRecord),
	"request":       decoded((*network).readRequest),
	"invite":        (*network).readInvite,
	"lock":          (*network).readFEASELock,
	"lock_by_grant": (*network).readLock,
	"patterns":      decoded((*network).readPatterns),
	"readers_wrap":  (*network).readReadersWrap,
	"audience_wrap": (*network).readAudienceWrap,
	"link":          (*network).readLink,
}

func decoded[M proto.Message](read func(*network, M) (values, error)) func(*network, []byte) (values, error) {
	return func(n *network, encoded []byte) (values, error) {
		var none M
		m := none.ProtoReflect().Type().New().Interface().(M)
		if err := wire.Unmarshal(encoded, m); err != nil {
			return nil, err
		}
		return read(n, m)
	}
}

func (n *network) readStatement(signed *wire.Signed) (values, error) {
	m, err := n.Authority.Member(signed, now)
	if err != nil {
		return nil, err
	}
	return values{
		"peer": blob(m.Peer), "name": m.Name, "slot": m.Epoch.Slot, "generation": m.Epoch.Generation, "ends": m.Ends.UnixMilli(),
		"relay": m.Relay, "key_server": m.KeyServer, "seat_types": m.SeatTypes, "publish_types": m.PublishTypes, "attributes": m.Attributes,
	}, nil
}

func (n *network) readAdvertisement(signed *wire.Signed) (values, error) {
	a, err := n.Authority.Advertisement(signed, now)
	if err != nil {
		return nil, err
	}
	return values{"peer": blob(a.Peer), "name": a.Name, "type": a.Type, "grants": a.Grants, "ends": a.Ends.UnixMilli()}, nil
}

func (n *network) readBulletin(signed *wire.Signed) (values, error) {
	b, err := n.Authority.Bulletin(signed)
	if err != nil {
		return nil, err
	}
	revoked := values{}
	for id, at := range b.Revoked {
		revoked[fmt.Sprintf("%x", string(id))] = at.UnixMilli()
	}
	return values{"revision": b.Revision, "generation": b.Rotations.Generation(), "schema_version": b.SchemaVersion, "revoked": revoked}, nil
}

func (*network) readPassport(shown *wire.Passport) (values, error) {
	p, err := cert.ReadPassport(shown)
	if err != nil {
		return nil, err
	}
	return values{"peer": blob(p.Peer), "name": p.Name, "home": blob(p.Home[:]), "for": blob(p.For[:]), "issued": p.Issued.UnixMilli()}, nil
}

func (n *network) readAudienceKey(signed *wire.Signed) (values, error) {
	key, err := audience.Verify(n.Authority.Network(), n.reader.Peer, signed)
	if err != nil {
		return nil, err
	}
	return values{"fingerprint": audience.Fingerprint(key.Peer, signed)}, as(drops.Malformed, key.Usable())
}

func (n *network) readRecord(signed *wire.SignedRecord) (values, error) {
	r, err := directory.Verify(n.Authority, feed.NewVerifier(n.Authority), signed, now)
	if err != nil {
		return nil, err
	}
	v := values{"author": r.Author.Name, "expires": r.Expires.UnixMilli(), "slot": r.Key().Slot}
	switch {
	case r.Root != nil:
		v["type"], v["children"] = r.Root.Tree().Type, r.Root.Children
	case r.Feed != nil:
		v["feed"], v["last"], v["closed"] = blob(r.Feed.ID[:]), r.Feed.Last, r.Feed.Closed
	default:
		v["revision"] = r.Bulletin.Revision
	}
	return v, nil
}

func (n *network) readRequest(request *wire.Request) (values, error) {
	seat := n.readerKeys.GetSeats()[0]
	secret, class, ok := must(join.NewKeys(seat, n.space.Levels(int(seat.GetDimension())))).Open(request)
	if !ok {
		return nil, drops.Unopenable
	}
	return values{"secret": blob(secret[:]), "class": blob(class[:]), "proof_for_link_9": blob(join.Prove(secret, n.reader.Peer, 9))}, nil
}

func (*network) readInvite(token []byte) (values, error) {
	invite, err := client.ParseInvite(string(token))
	return values{"addresses": fmt.Sprint(invite.Addrs), "network": blob(invite.Network[:]), "secret": blob(invite.Secret)}, as(drops.Malformed, err)
}

func (n *network) readFEASELock(encoded []byte) (values, error) {
	clause := n.readerKeys.GetClauses()[0]
	secret, err := must(fease.NewKey(n.space, clause)).Open(encoded, make([]int, len(clause.GetTerms())))
	return values{"secret": blob(secret)}, err
}

// readLock takes a lock of the example feed.
func (n *network) readLock(encoded []byte) (values, error) {
	l, err := lock.Parse(encoded)
	if err != nil {
		return nil, err
	}
	for _, key := range n.upgradedKeys.GetReadingKeys() {
		r := n.recipient(credentials.Credential{Dimension: int(key.GetDimension()), Path: string(key.GetPath())})
		if entry, found := l.Find(r); found {
			secret, err := l.Open(exampleFeed, entry, r.Secret)
			return values{"secret": blob(secret)}, as(drops.Unopenable, err)
		}
	}
	return nil, drops.Unopenable
}

// recipient returns an identity's secrets in the example feed, as the holder of its keys derives them.
func (n *network) recipient(reader credentials.Credential) lock.Recipient {
	r := n.exampleR()
	secret := must(lock.Derive(n.readingKey(reader), r)).In(exampleFeed)
	if reader.Dimension != credentials.GrantTree {
		return lock.Recipient{Hinter: secret, Secret: secret}
	}
	token := n.Issuer.Seat(n.space, n.upgraded, n.reader.Peer, reader).GetToken()
	return lock.Recipient{Hinter: must(tag.Derive(token, r)).In(exampleFeed), Secret: secret}
}

func (n *network) readPatterns(signed *wire.Signed) (values, error) {
	list, err := n.Authority.Patterns(signed)
	if err != nil {
		return nil, err
	}
	if _, err := feed.NewList(n.space, list); err != nil {
		return nil, as(drops.Malformed, err)
	}
	var ids []blob
	for _, p := range list.GetPatterns() {
		ids = append(ids, blob(credentials.PatternID(p)))
	}
	return values{"type": list.GetType(), "generation": list.GetGeneration(), "version": list.GetVersion(), "pattern_ids": ids}, nil
}

func (n *network) readReadersWrap(ciphertext []byte) (values, error) {
	secret, err := n.attributeKey.Open(n.epoch, must(abe.Parse(readersOnly)), ciphertext)
	return values{"secret": blob(secret)}, as(drops.Unopenable, err)
}

func (n *network) readAudienceWrap(wrap []byte) (values, error) {
	secret, err := n.audienceKey.Unwrap(wrap, make([]byte, len(feed.ID{})))
	return values{"secret": blob(secret)}, as(drops.Unopenable, err)
}

// as gives a reason to an error that has none.
func as(reason drops.Reason, err error) error {
	if _, has := drops.Of(err); err == nil || has {
		return err
	}
	return fmt.Errorf("%w: %w", reason, err)
}

// readLink verifies one direction of a stream, and then opens its events.
func (n *network) readLink(stream []byte) (values, error) {
	messages, bodies, err := n.verifyLink(stream)
	if err != nil {
		return nil, err
	}
	return n.openEvents(messages, bodies)
}

func (n *network) verifyLink(stream []byte) ([]feed.Message, map[coding.ID]*coding.Body, error) {
	decoder, bodies := feed.NewVerifier(n.Authority).NewDecoder(), map[coding.ID]*coding.Body{}
	var messages []feed.Message
	for source := bytes.NewReader(stream); source.Len() > 0; {
		frame := new(wire.Frame)
		if err := wire.Read(source, frame, wire.MaxFrame); err != nil {
			return nil, nil, as(drops.Malformed, err)
		}
		m, err := decoder.Decode(frame)
		if err != nil {
			return nil, nil, err
		}
		for _, e := range eventsIn(m) {
			if e.Manifest != nil {
				bodies[e.Manifest.ID] = coding.NewBody(e.Manifest)
			}
		}
		for _, body := range bodies {
			if _, culprits := body.Add(frame.GetPiece(), n.publisher.Peer); len(culprits) > 0 {
				return nil, nil, drops.Forged
			}
		}
		messages = append(messages, m)
	}
	return messages, bodies, nil
}

func eventsIn(m feed.Message) (events []*feed.Event) {
	for _, b := range m.Batches {
		events = append(events, b.Events...)
	}
	return events
}

func (n *network) openEvents(messages []feed.Message, bodies map[coding.ID]*coding.Body) (values, error) {
	keys := n.readerKeys
	if len(messages) > 0 && messages[0].Feed != nil && messages[0].Feed.Epoch == n.upgraded {
		keys = n.upgradedKeys
	}
	reader, err := feed.NewReader(n.space, keys, feed.NewSecrets())
	if err != nil {
		return nil, as(drops.Malformed, err)
	}
	reader.Unwrap = n.unwrap
	events := []values{}
	for _, m := range messages {
		for _, e := range eventsIn(m) {
			var body *coding.Body
			if e.Manifest != nil {
				body = bodies[e.Manifest.ID]
			}
			for _, seat := range keys.GetSeats() {
				opened, err := reader.OpenLarge(m.Feed, e, body, credentials.Credential{Dimension: int(seat.GetDimension()), Path: string(seat.GetPath())})
				if errors.Is(err, feed.ErrNotMine) {
					continue
				} else if err != nil {
					return nil, as(drops.Unopenable, err)
				}
				events = append(events, values{
					"feed": blob(m.Feed.ID[:]), "publisher": m.Feed.PublisherName, "seq": e.Seq, "time": time.Unix(0, e.Time).UTC(),
					"attributes": string(opened.Attributes), "payload": string(opened.Payload),
				})
			}
		}
	}
	return values{"events": events}, nil
}

func (n *network) unwrap(f *feed.Feed, w *feed.Wrap) (secrets []byte, err error) {
	if w.Readers != nil {
		secrets, err = n.attributeKey.Open(f.Epoch, w.Readers, w.ReadersCiphertext)
	}
	if err != nil || len(w.Audience) == 0 {
		return secrets, err
	}
	forAudience, err := n.audienceKey.Unwrap(w.Audience, f.ID[:])
	return append(secrets, forAudience...), err
}
