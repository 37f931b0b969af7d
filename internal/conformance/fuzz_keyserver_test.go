package conformance

import (
	"bytes"
	"crypto/sha256"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

// A running key server answers every request that decodes, with no fault of its
// own, and gives a member that may only read no keys to publish with.
func FuzzKeyRequest(f *testing.F) {
	const length = 365 * 24 * time.Hour
	n, dir := newNetwork(f), filepath.Join(f.TempDir(), "keyserver")
	check(f, keyserver.Init(dir, keyserver.InitOptions{Schema: quakesSchema, Listen: []string{loopback}, Epoch: length}))
	server := must(keyserver.Start(f.Context(), keyserver.Config{Dir: dir}))
	f.Cleanup(func() { check(f, server.Close()) })
	grants := keyserver.Grants{Subscribe: []string{"quakes: mag >= 4"}, Attributes: readerAttributes}
	invite := must(client.ParseInvite(must(must(keyserver.OpenAdmin(dir)).Invite("reader", grants, 0))))
	h := must(p2p.NewHost(env.Env{}, n.reader.Key, []ma.Multiaddr{ma.StringCast(loopback)}, nil))
	f.Cleanup(func() { h.Close() })
	id := must(p2p.Dial(f.Context(), h, invite.Addrs))

	ask := func(t testing.TB, request *wire.KeyRequest) *wire.KeyResponse {
		stream, response := must(h.NewStream(t.Context(), id, wire.KeysProtocol)), new(wire.KeyResponse)
		defer stream.Close()
		check(t, wire.Read(stream, new(wire.KeyGreeting), wire.MaxHello))
		check(t, wire.Write(stream, request))
		check(t, wire.Read(stream, response, wire.MaxKeyResponse))
		return response
	}
	epochs := []*wire.Epoch{{Slot: credentials.Calendar{Length: length}.Slot(time.Now())}}
	joining := &wire.KeyRequest{Ask: &wire.KeyRequest_Membership{Membership: &wire.MembershipRequest{InviteSecret: invite.Secret}}}
	reading := &wire.KeyRequest{Ask: &wire.KeyRequest_Reader{Reader: &wire.ReaderRequest{Type: quakes, Filter: readerWants, Epochs: epochs}}}
	if joined, keys := ask(f, joining), ask(f, reading); len(keys.GetReaders()) != 1 {
		f.Fatalf("the member got no keys: %v, %v", joined.GetRefusal(), keys.GetRefusal())
	}
	f.Add(wire.Marshal(reading))
	f.Add(wire.Marshal(&wire.KeyRequest{Ask: &wire.KeyRequest_Writer{Writer: &wire.WriterRequest{Type: quakes, Epochs: epochs}}}))
	for _, s := range specimens() {
		if s.Message == "hedgerow.v1.KeyRequest" {
			f.Add([]byte(s.Bytes))
		}
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		request := new(wire.KeyRequest)
		if len(encoded) > wire.MaxKeyRequest || wire.Unmarshal(encoded, request) != nil {
			return
		}
		response := ask(t, request)
		if refusal := response.GetRefusal(); refusal != nil && refusal.GetCause() == wire.KeyRefusal_FAILED || len(response.GetWriters()) > 0 {
			t.Fatalf("{%v} got {%v}", request, response)
		}
	})
}

// Damage to a key server's folder is an error or changes no member. A backup
// gets a new checksum, so that the damage reaches what is in it.
func FuzzKeyServerFiles(f *testing.F) {
	members := func(dir string) ([]keyserver.Member, error) {
		admin, err := keyserver.OpenAdmin(dir)
		if err != nil {
			return nil, err
		}
		_, _ = admin.Audit(keyserver.AuditQuery{})
		// A backup reads every record.
		if err := admin.Backup(filepath.Join(dir, "copy")); err != nil {
			return nil, err
		}
		return admin.Members()
	}
	names := []string{"keyserver/master.key", "keyserver/state.db", "backup"}
	for which := range uint8(len(names)) {
		for _, at := range []uint16{0, 30, 200, 3000} {
			f.Add(which, at, []byte{'7'})
		}
	}
	sound := f.TempDir()
	copyState(f, sound, filepath.Join(savedState, "keyserver"))
	want := must(members(sound))
	f.Fuzz(func(t *testing.T, which uint8, at uint16, patch []byte) {
		name, dir := names[int(which)%len(names)], t.TempDir()
		content := patchedWhereUsed(must(os.ReadFile(filepath.Join(savedState, name))), int(at), patch)
		path := filepath.Join(dir, filepath.Base(name))
		if name == "backup" {
			body := content[:len(content)-sha256.Size]
			sum := sha256.Sum256(body)
			check(t, os.WriteFile(path, slices.Concat(body, sum[:]), 0o600))
			if _, err := keyserver.Restore(dir, path, keyserver.RestoreOptions{}); err == nil {
				_, _ = members(dir)
			}
			return
		}
		copyState(t, dir, filepath.Join(savedState, "keyserver"))
		check(t, os.WriteFile(path, content, 0o600))
		if got, err := members(dir); err == nil && !reflect.DeepEqual(got, want) {
			t.Fatalf("the members are %+v, and were %+v", got, want)
		}
	})
}

// patchedWhereUsed passes over zeros, which are most of a bbolt file.
func patchedWhereUsed(content []byte, at int, patch []byte) []byte {
	at %= len(content) - bytes.Count(content, []byte{0})
	for i, b := range content {
		if b == 0 {
			continue
		}
		at--
		if at < 0 {
			copy(content[i:], patch)
			break
		}
	}
	return content
}
