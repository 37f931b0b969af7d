package p2p

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/sec"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

const somePeer = "/p2p/12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA"

func TestParseAddrs(t *testing.T) {
	for text, want := range map[string]string{
		"127.0.0.1:7":          "[/ip4/127.0.0.1/tcp/7 /ip4/127.0.0.1/udp/7/quic-v1]",
		"localhost:7":          "[/ip4/127.0.0.1/tcp/7 /ip4/127.0.0.1/udp/7/quic-v1]",
		":7":                   "[/ip4/0.0.0.0/tcp/7 /ip4/0.0.0.0/udp/7/quic-v1]",
		"[::1]:7":              "[/ip6/::1/tcp/7 /ip6/::1/udp/7/quic-v1]",
		"keys.example:7":       "[/dns/keys.example/tcp/7 /dns/keys.example/udp/7/quic-v1]",
		loopbackTCP + somePeer: "[" + loopbackTCP + somePeer + "]",
	} {
		if got := fmt.Sprint(parse(t, text)); got != want {
			t.Errorf("%s gives %s, want %s", text, got, want)
		}
	}
	for _, text := range []string{"", "host", "host:65536", "host:http", "1.2.3:7", "a/tcp/1:7", "http://host:7", "/", "/ip4/127.0.0.1", "/ip4/127.0.0.1/udp/7", somePeer} {
		if _, err := ParseAddrs([]string{text}); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%q", text)) {
			t.Errorf("%q gives %v, want an error that quotes it", text, err)
		}
	}
}

func TestDefaultListenLeavesLoopbackOnlyForARemotePeer(t *testing.T) {
	for _, test := range []struct{ others, want []string }{
		{nil, []string{"127.0.0.1:0"}},
		{[]string{"127.0.0.1:7", "[::1]:7", "/dns/localhost/tcp/7"}, []string{"127.0.0.1:0"}},
		{[]string{"127.0.0.1:7", "keys.example:7"}, []string{"0.0.0.0:0"}},
		{[]string{"[2001:db8::1]:7"}, []string{"0.0.0.0:0", "[::]:0"}},
	} {
		if got := DefaultListen(parse(t, test.others...)); !slices.EqualFunc(got, parse(t, test.want...), ma.Multiaddr.Equal) {
			t.Errorf("for %v: %v, want %v", test.others, got, test.want)
		}
	}
}

func TestGroup(t *testing.T) {
	got := Group(parse(t, "/ip4/127.0.0.1/tcp/1"+somePeer, "127.0.0.1:2", "127.0.0.1:3", "/ip4/127.0.0.1/tcp/4"+somePeer))
	want := [][]ma.Multiaddr{
		parse(t, "/ip4/127.0.0.1/tcp/1"+somePeer, "/ip4/127.0.0.1/tcp/4"+somePeer),
		parse(t, "127.0.0.1:2"),
		parse(t, "127.0.0.1:3"),
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOneBusyPortFailsTheHost(t *testing.T) {
	overBothTransports(t, func(t *testing.T, listen string) {
		busy := startHost(t, newKey(), listen).Addrs()[0].String()
		_, err := NewHost(env.Env{}, newKey(), parse(t, loopbackTCP, busy), nil)
		if err == nil || !strings.Contains(err.Error(), busy) {
			t.Errorf("got %v, want an error that names %s", err, busy)
		}
	})
}

func TestAnAddressMayBeGivenTwice(t *testing.T) {
	h := startHost(t, newKey(), "127.0.0.1:0", "127.0.0.1:0")
	if quic := slices.DeleteFunc(h.Addrs(), IsTCP); len(quic) != 1 {
		t.Errorf("it listens for QUIC on %v, want one address", quic)
	}
}

func TestAnnouncedAddressesReplaceTheRealOnes(t *testing.T) {
	h, err := NewHost(env.Env{}, newKey(), parse(t, loopbackTCP), parse(t, "/dns/keys.example/tcp/7"))
	check(t, err)
	defer h.Close()
	if got, want := Addrs(h), []string{"/dns/keys.example/tcp/7/p2p/" + h.ID().String()}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestDial(t *testing.T) {
	overBothTransports(t, func(t *testing.T, listen string) {
		server := startHost(t, newKey(), listen)
		for _, addrs := range [][]ma.Multiaddr{parse(t, Addrs(server)...), server.Addrs()} {
			client := startHost(t, newKey(), listen)
			for range 2 {
				if id, err := Dial(t.Context(), client, addrs); err != nil || id != server.ID() {
					t.Errorf("dial %v: %s, %v; want %s", addrs, id, err, server.ID())
				}
			}
		}
		_, err := Dial(t.Context(), startHost(t, newKey(), listen), parse(t, server.Addrs()[0].String()+somePeer))
		if _, ok := errors.AsType[sec.ErrPeerIDMismatch](err); !ok {
			t.Errorf("dial with another's id: %v, want a mismatch", err)
		}
	})
}

func TestDialReachesAPeerThatIsBack(t *testing.T) {
	key, client := newKey(), startHost(t, newKey(), loopbackTCP)
	server := startHost(t, key, fixture.ReservedTCP(t))
	addrs := Addrs(server)
	server.Close()
	if _, err := Dial(t.Context(), client, parse(t, addrs...)); err == nil || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got %q, want an error of one line", err)
	}
	startHost(t, key, addrs...)
	_, err := Dial(t.Context(), client, parse(t, addrs...))
	check(t, err)
}
