package keyserver

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// The registry of audiences only passes on what members say. Publishers check
// the keys for themselves, and keep the lists that count.
const (
	audienceKeysBucket = "audience keys" // name: audienceKey
	audiencesBucket    = "audiences"     // type/publisher: the members' tags, in hex and in order
	allowancesBucket   = "allowances"    // tag/type/publisher: the publisher's peer

	// maxAllowances of a member's are told to it.
	maxAllowances = 1000
	// listCost is what a change of a list costs, beside 1 for each of its members.
	listCost = 50
)

type audienceKey struct {
	Peer      peer.ID `json:"peer"`
	Key       []byte  `json:"key"`
	Signature []byte  `json:"signature"`
}

type audienceList struct {
	Publisher peer.ID  `json:"publisher"`
	Tags      []string `json:"tags"`
}

// audienceKey returns nil unless the member's present device has registered one.
func (t transaction) audienceKey(m *Member) (*wire.Signed, error) {
	k, err := get[audienceKey](t, audienceKeysBucket, m.Name)
	if k == nil || k.Peer != m.Peer {
		return nil, err
	}
	return &wire.Signed{Body: k.Key, Signature: k.Signature}, nil
}

// registerAudienceKey keeps a device's first key, and returns who allows it.
func (s *Server) registerAudienceKey(m *asker, key *wire.Signed) (allowances *wire.Allowances, err error) {
	var known *wire.Signed
	err = s.state.store.view(func(t transaction) (err error) {
		if known, err = t.audienceKey(m.Member); err == nil {
			allowances, err = s.whoAllows(t, m.Peer)
		}
		return err
	})
	if err != nil || known != nil || key == nil || s.isReplica() {
		return allowances, err
	}
	if _, err := audience.Verify(s.issuer.Authority().Network(), m.Peer, key); err != nil {
		return nil, badRequest(err)
	}
	return allowances, s.state.store.update(func(t transaction) error {
		// The name may have passed to another device since it was read.
		if current, err := t.member(m.Name); current == nil || current.Peer != m.Peer {
			return err
		}
		return errors.Join(
			put(t, audienceKeysBucket, m.Name, audienceKey{m.Peer, key.GetBody(), key.GetSignature()}),
			t.audit(s.now(), AuditEntry{Action: "register", Member: m.Name, Peer: m.Peer, Detail: "audience key " + audience.Fingerprint(m.Peer, key)}))
	})
}

func (s *Server) answerAudience(m *asker, req *wire.AudienceRequest) (*wire.AudienceAnswer, error) {
	answer := &wire.AudienceAnswer{}
	if req.GetList() != nil {
		return answer, s.listAudience(m, req.GetList())
	}
	return answer, s.state.store.view(func(t transaction) (err error) {
		if req.GetLookUp() != nil {
			return s.lookUp(t, m, req.GetLookUp().GetType(), req.GetLookUp().GetName(), answer)
		}
		answer.Allowances, err = s.whoAllows(t, m.Peer)
		return err
	})
}

func errNoAudience(m *asker, typ string) error {
	return denied(drops.NotPermitted, "%q has no grant to publish %s, so it has no audience there; ask the administrator for one", m.Name, typ)
}

func (s *Server) lookUp(t transaction, asker *asker, typ, name string, answer *wire.AudienceAnswer) error {
	if _, err := asker.policy.schema.Type(typ); err != nil {
		return badRequest(err)
	}
	if len(asker.grantsFor(Publish, typ)) == 0 {
		return errNoAudience(asker, typ)
	}
	m, err := t.member(name)
	switch {
	case err != nil:
		return err
	case m == nil:
		return badRequest(fmt.Errorf("no member is named %.80q; its own \"hedgerow status\" shows its name", name))
	case m.Status(s.now()) == Revoked:
		return badRequest(fmt.Errorf("%q has been revoked", name))
	}
	if answer.Key, err = t.audienceKey(&m.Member); answer.Key == nil && err == nil {
		return badRequest(fmt.Errorf("%q has no key yet; it registers one when its node joins", name))
	}
	answer.Peer = []byte(m.Peer)
	answer.Granted = len(m.under(asker.policy.rules, s.now()).grantsFor(Subscribe, typ)) > 0
	return err
}

// whoAllows leaves out the lists of publishers that were revoked.
func (s *Server) whoAllows(t transaction, id peer.ID) (*wire.Allowances, error) {
	found := &wire.Allowances{AsOf: s.now().UnixMilli()}
	prefix := []byte(hex.EncodeToString(audience.Tag(id)) + "/")
	cursor := t.bucket(allowancesBucket).Cursor()
	for key, _ := cursor.Seek(prefix); bytes.HasPrefix(key, prefix) && len(found.Allowed) < maxAllowances; key, _ = cursor.Next() {
		typ, name, _ := strings.Cut(string(key[len(prefix):]), "/")
		lister, err := get[peer.ID](t, allowancesBucket, string(key))
		if err != nil {
			return nil, err
		}
		publisher, err := t.member(name)
		if err != nil {
			return nil, err
		}
		if publisher != nil && publisher.admit(*lister) == nil {
			found.Allowed = append(found.Allowed, &wire.Allowance{Type: typ, Publisher: name})
		}
	}
	return found, nil
}

// listAudience writes only if the list has changed, since every start repeats it.
func (s *Server) listAudience(m *asker, list *wire.AudienceList) error {
	if size := len(list.GetTags()); size%audience.TagSize != 0 || size > audience.MaxMembers*audience.TagSize {
		return badRequest(fmt.Errorf("an audience of %d bytes is not a list of at most %d members", size, audience.MaxMembers))
	}
	if s.isReplica() {
		return elsewhere(drops.Stray, "only the primary key server records audiences")
	}
	next := audienceList{Publisher: m.Peer}
	for tag := range slices.Chunk(list.GetTags(), audience.TagSize) {
		next.Tags = append(next.Tags, hex.EncodeToString(tag))
	}
	slices.Sort(next.Tags)
	next.Tags = slices.Compact(next.Tags)
	if err := s.memberLimit.charge(m.Peer, listCost+len(next.Tags), s.now()); err != nil {
		return err
	}
	if _, err := m.policy.schema.Type(list.GetType()); err != nil {
		return badRequest(err)
	}
	key := list.GetType() + "/" + m.Name
	var last audienceList
	read := func(t transaction) error {
		stored, err := get[audienceList](t, audiencesBucket, key)
		if last = (audienceList{Publisher: m.Peer}); stored != nil {
			last = *stored
		}
		return err
	}
	if err := s.state.store.view(read); err != nil || last.Publisher == m.Peer && slices.Equal(last.Tags, next.Tags) {
		return err
	}
	added, removed := next.without(last), last.without(next)
	// One that has lost its grant may still take members off.
	if len(added) > 0 && len(m.grantsFor(Publish, list.GetType())) == 0 {
		return errNoAudience(m, list.GetType())
	}
	err := s.state.store.update(func(t transaction) error {
		if err := read(t); err != nil {
			return err
		}
		return t.replaceAudience(key, last, next)
	})
	if err == nil {
		// With the routine entries, so that no member can push out the administrator's.
		s.issues.add(0, AuditEntry{Time: s.now().UTC(), Action: "audience", Member: m.Name, Peer: m.Peer,
			Detail: fmt.Sprintf("%s: %d added, %d removed, %d in all", list.GetType(), len(added), len(removed), len(next.Tags))})
	}
	return err
}

// without returns the tags that other lacks: all, if it is another device's.
func (l audienceList) without(other audienceList) []string {
	return slices.DeleteFunc(slices.Clone(l.Tags), func(tag string) bool {
		_, found := slices.BinarySearch(other.Tags, tag)
		return found && l.Publisher == other.Publisher
	})
}

func (t transaction) replaceAudience(key string, last, next audienceList) error {
	for _, tag := range last.without(next) {
		if err := t.bucket(allowancesBucket).Delete([]byte(tag + "/" + key)); err != nil {
			return err
		}
	}
	for _, tag := range next.without(last) {
		if err := put(t, allowancesBucket, tag+"/"+key, next.Publisher); err != nil {
			return err
		}
	}
	return put(t, audiencesBucket, key, next)
}
