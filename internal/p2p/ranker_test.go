package p2p

import (
	"fmt"
	"testing"

	ma "github.com/multiformats/go-multiaddr"
)

func TestDialsPreferTCP(t *testing.T) {
	const (
		nearTCP, nearQUIC = "/ip4/127.0.0.1/tcp/1", "/ip4/127.0.0.1/udp/1/quic-v1"
		farTCP, farQUIC   = "/ip4/192.0.2.1/tcp/1", "/ip4/192.0.2.1/udp/1/quic-v1"
	)
	for _, c := range []struct {
		addrs []string
		want  string
	}{
		{[]string{nearQUIC, nearTCP}, nearTCP + " 0s;"},
		{[]string{nearQUIC}, nearQUIC + " 0s;"},
		{[]string{farQUIC, farTCP}, farQUIC + " 300ms;" + farTCP + " 0s;"},
	} {
		var addrs []ma.Multiaddr
		for _, text := range c.addrs {
			addrs = append(addrs, ma.StringCast(text))
		}
		got := ""
		for _, ranked := range rankDials(addrs) {
			got += fmt.Sprintf("%s %s;", ranked.Addr, ranked.Delay)
		}
		if got != c.want {
			t.Errorf("%v: got %s, want %s", c.addrs, got, c.want)
		}
	}
}
