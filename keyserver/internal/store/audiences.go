package store

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

const (
	// audienceKeysBucket maps a member's name to an audienceKey.
	audienceKeysBucket = "audience keys"
	// audiencesBucket maps "TYPE/PUBLISHER" to an Audience.
	audiencesBucket = "audiences"
	// allowancesBucket indexes the audiences by member. It maps "TAG/TYPE/PUBLISHER" to the publisher's peer id.
	allowancesBucket = "allowances"
)

type audienceKey struct {
	Peer      peer.ID `json:"peer"`
	Key       []byte  `json:"key"`
	Signature []byte  `json:"signature"`
}

// AudienceKey returns the audience key that the member's present device has registered, or nil.
func (t Tx) AudienceKey(m *policy.Member) (*wire.Signed, error) {
	k, err := get[audienceKey](t, audienceKeysBucket, m.Name)
	if k == nil || k.Peer != m.Peer {
		return nil, err
	}
	return &wire.Signed{Body: k.Key, Signature: k.Signature}, nil
}

// PutAudienceKey stores the audience key of the member's present device.
func (t Tx) PutAudienceKey(m *policy.Member, key *wire.Signed) error {
	return put(t, audienceKeysBucket, m.Name, audienceKey{m.Peer, key.GetBody(), key.GetSignature()})
}

// An Audience lists the members that one publisher allows to read one type.
type Audience struct {
	Publisher peer.ID `json:"publisher"`
	// Tags are the members' audience tags, in hexadecimal and sorted.
	Tags []string `json:"tags"`
}

// Without returns the tags that another audience lacks. That is all of them if the other is another device's.
func (l Audience) Without(other Audience) []string {
	return slices.DeleteFunc(slices.Clone(l.Tags), func(tag string) bool {
		_, found := slices.BinarySearch(other.Tags, tag)
		return found && l.Publisher == other.Publisher
	})
}

// Audience returns a publisher's audience for a type. It is empty if none has been stored.
func (t Tx) Audience(typ string, publisher *policy.Member) (Audience, error) {
	stored, err := get[Audience](t, audiencesBucket, typ+"/"+publisher.Name)
	return *cmp.Or(stored, &Audience{Publisher: publisher.Peer}), err
}

// PutAudience replaces a publisher's audience for a type, and updates the index.
func (t Tx) PutAudience(typ string, publisher *policy.Member, next Audience) error {
	last, err := t.Audience(typ, publisher)
	if err != nil {
		return err
	}
	key := typ + "/" + publisher.Name
	for _, tag := range last.Without(next) {
		if err := t.bucket(allowancesBucket).Delete([]byte(tag + "/" + key)); err != nil {
			return err
		}
	}
	for _, tag := range next.Without(last) {
		if err := put(t, allowancesBucket, tag+"/"+key, next.Publisher); err != nil {
			return err
		}
	}
	return put(t, audiencesBucket, key, next)
}

// Allowances returns up to limit of the audiences that hold a tag. It leaves out those that were stored by a device
// which has since been revoked.
func (t Tx) Allowances(tag string, limit int) ([]*wire.Allowance, error) {
	var found []*wire.Allowance
	prefix := []byte(tag + "/")
	cursor := t.bucket(allowancesBucket).Cursor()
	for key, _ := cursor.Seek(prefix); bytes.HasPrefix(key, prefix) && len(found) < limit; key, _ = cursor.Next() {
		typ, name, _ := strings.Cut(string(key[len(prefix):]), "/")
		device, err := get[peer.ID](t, allowancesBucket, string(key))
		if err != nil {
			return nil, err
		}
		publisher, err := t.Member(name)
		if err != nil {
			return nil, err
		}
		if publisher != nil && publisher.CheckDevice(*device) == nil {
			found = append(found, &wire.Allowance{Type: typ, Publisher: name})
		}
	}
	return found, nil
}
