package client

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials"
)

func testInvite(t *testing.T) Invite {
	t.Helper()
	id := "/p2p/" + newHost(t).ID().String()
	return Invite{
		Addrs:   []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.1/tcp/4100" + id), ma.StringCast("/ip6/::1/udp/4100/quic-v1" + id)},
		Network: credentials.Network{1, 2, 3},
		Secret:  []byte("sixteen byte key"),
	}
}

func TestTokenSurvivesWrapping(t *testing.T) {
	invite := testInvite(t)
	token := invite.Token()
	got, err := ParseInvite("  " + token[:70] + "\r\n" + token[70:] + "\n")
	if err != nil || !reflect.DeepEqual(got, invite) {
		t.Errorf("got %+v, %v; want %+v", got, err, invite)
	}
}

func TestDamagedTokenIsRefusedAndNotQuoted(t *testing.T) {
	invite := testInvite(t)
	token := invite.Token()
	bad := []string{"--" + token, Invite{Addrs: invite.Addrs}.Token(), Invite{Secret: invite.Secret}.Token()}
	// The last character has spare bits, which a change may leave unread.
	for i := range len(token) - 1 {
		typo := "a"
		if token[i] == 'a' {
			typo = "b"
		}
		bad = append(bad, token[:i], token[:i]+typo+token[i+1:])
	}
	for _, text := range bad {
		if _, err := ParseInvite(text); !errors.Is(err, ErrInvalid) || strings.Contains(err.Error(), token[20:30]) {
			t.Fatalf("%s: got %v", text, err)
		}
	}
}
