package store

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/message"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

var someCursor = Cursor{Type: "quakes", Filter: "mag >= 4", Since: time.Unix(1, 2), Bookmark: member.Bookmark{Places: member.Places{
	{Dimension: 1, Path: "01"}: {Time: time.Unix(5, 7), Positions: map[feed.ID]uint64{{1}: 9}},
}}}

// A cursor that is read can be saved, and is then the same.
func FuzzCursor(f *testing.F) {
	seed, err := encodeCursor(someCursor)
	check(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, value []byte) {
		c, err := decodeCursor(value)
		if err != nil {
			return
		}
		value, err = encodeCursor(*c)
		if err != nil {
			return // A time zone can move a time out of JSON's years.
		}
		again, err := decodeCursor(value)
		check(t, err)
		for seat, place := range c.Places {
			if got := again.Places[seat]; !got.Time.Equal(place.Time) || !reflect.DeepEqual(got.Positions, place.Positions) {
				t.Fatalf("%v came back as %v", place, got)
			}
		}
	})
}

// No damage to a file panics, or changes its keys, pins or sealed records unnoticed.
func FuzzFile(f *testing.F) {
	dir, pins := f.TempDir(), []Pin{{Name: "bob", Peer: "\x00\x01b", Key: []byte("key")}}
	s, err := Open(dir, Sealing{})
	check(f, err)
	check(f, s.SaveMembership(&wire.Invite{Secret: []byte("home")}, &wire.Membership{SubscribeGrants: []string{"quakes"}}))
	check(f, s.SaveKeys(keysOf(7), "quakes"))
	check(f, s.SaveAudience("quakes", pins))
	letter := Held{ID: 1, Message: message.Message{Type: "quakes", Payload: []byte("{}")}, Died: time.Unix(1, 0).UTC()}
	token := Token{Token: report.Token{Name: "t", Subscribe: []string{"quakes"}}, Hash: []byte("hash")}
	check(f, s.SaveCursor("d", someCursor, HeldChanges{Put: []Held{letter}}))
	check(f, s.SaveToken(token))
	_, err = s.Requests().Put(RequestID{1}, &Request{Count: 7})
	check(f, err)
	check(f, s.SaveContacts(map[peer.ID][]byte{"bob": []byte("contact")}))
	check(f, s.Close())
	path := filepath.Join(dir, fileName)
	sound, err := os.ReadFile(path)
	check(f, err)
	// Most of a page is zeros that nothing reads.
	var used []int
	for at, b := range sound {
		if b != 0 {
			used = append(used, at)
		}
	}
	for at := 0; at < len(used); at += len(used) / 16 {
		f.Add(uint16(at), []byte{0xff, 1})
	}
	f.Fuzz(func(t *testing.T, at uint16, patch []byte) {
		content := bytes.Clone(sound)
		copy(content[used[int(at)%len(used)]:], patch)
		check(t, os.WriteFile(path, content, 0o600))
		s, err := Open(dir, Sealing{})
		if err != nil {
			return
		}
		defer s.Close()
		s.db.NoSync = true
		if keys, err := s.Keys("quakes"); err == nil && len(keys.GetReaders()) > 0 && !proto.Equal(keys, keysOf(7)) {
			t.Errorf("the keys are %v", keys)
		}
		if got, err := s.Audiences(); err == nil && len(got) > 0 && !reflect.DeepEqual(got, map[string][]Pin{"quakes": pins}) {
			t.Errorf("the audiences are %v", got)
		}
		if got, err := s.Held("d").DeadByID(nil); err == nil && len(got) > 0 && !reflect.DeepEqual(got, []Held{letter}) {
			t.Errorf("the dead letters are %v", got)
		}
		if got, err := s.Tokens(); err == nil && len(got) > 0 && !reflect.DeepEqual(got, []Token{token}) {
			t.Errorf("the tokens are %v", got)
		}
		if got, _, err := s.Requests().Get(RequestID{1}); err == nil && got != nil && got.Count != 7 {
			t.Errorf("the request is %v", got)
		}
		_, _ = s.Held("d").Summary()
		_ = s.Requests().Each(func(RequestSummary) {})
		_, _, _ = s.Membership()
		_, _ = s.Cursor("d")
		_, _, _ = s.SaveCursor("e", someCursor, HeldChanges{}), s.SaveKeys(keysOf(8), "other"), s.SaveContacts(nil)
	})
}
