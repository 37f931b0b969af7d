package conformance

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/base32"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

// The key server makes the file and the invite. Everything else follows docs/protocol/key-server.md.
func TestTheSpecificationGivesThePinOfARecoveryKey(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first, second := filepath.Join(dir, "first.key"), filepath.Join(dir, "second.key")
	check(t, keyserver.Init(filepath.Join(dir, "keyserver"), keyserver.InitOptions{Schema: quakesSchema, Listen: []string{loopback}}))
	admin := must(keyserver.OpenAdmin(filepath.Join(dir, "keyserver")))
	check(t, admin.NewRecoveryKey(first, ""))
	check(t, admin.NewRecoveryKey(second, first))

	parts := []string{"hedgerow/2/pin"}
	for line := range strings.Lines(string(must(os.ReadFile(second)))) {
		if strings.HasPrefix(line, "AGE-SECRET-KEY-") {
			seed := must(hkdf.Key(sha256.New, []byte(strings.TrimSpace(line)), nil, "hedgerow/2/recovery signing key", 32))
			parts = append(parts, string(ed25519.NewKeyFromSeed(seed).Public().(ed25519.PublicKey)))
		}
	}
	text := strings.TrimPrefix(must(admin.Invite("reader", keyserver.Grants{}, 0)), "hedgerow1")
	body, invite := must(base32.StdEncoding.WithPadding(base32.NoPadding).DecodeString(strings.ToUpper(text))), new(wire.Invite)
	check(t, proto.Unmarshal(body[:len(body)-4], invite))
	if got := string(invite.GetPin().GetRecoveryKeys()); len(parts) != 3 || got != sha(joined(parts...)) {
		t.Errorf("the invite pins %x, and the file has %d keys", got, len(parts)-1)
	}
}
