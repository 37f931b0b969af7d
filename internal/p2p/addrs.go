package p2p

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// ParseAddrs reads multiaddresses, with or without /p2p, and HOST:PORT, which
// stands for both TCP and QUIC on that port. An empty HOST is 0.0.0.0.
func ParseAddrs(texts []string) ([]ma.Multiaddr, error) {
	var addrs []ma.Multiaddr
	for _, text := range texts {
		parsed, err := parseAddr(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("address %q: %w; write HOST:PORT or a multiaddress such as /ip4/127.0.0.1/tcp/4001",
				text, err)
		}
		addrs = append(addrs, parsed...)
	}
	return addrs, nil
}

func parseAddr(text string) ([]ma.Multiaddr, error) {
	if !strings.HasPrefix(text, "/") {
		return parseHostPort(text)
	}
	addr, err := ma.NewMultiaddr(text)
	if err != nil {
		return nil, err
	}
	if !IsTCPOrQUIC(addr) {
		return nil, errors.New("no host with a TCP or QUIC port")
	}
	return []ma.Multiaddr{addr}, nil
}

func parseHostPort(text string) ([]ma.Multiaddr, error) {
	name, digits, err := net.SplitHostPort(text)
	if err != nil {
		return nil, errors.New("not a host and a port")
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return nil, fmt.Errorf("port %q is not a number from 0 to 65535", digits)
	}
	switch name {
	case "":
		name = "0.0.0.0"
	case "localhost":
		name = "127.0.0.1"
	}
	family := "dns"
	switch ip, err := netip.ParseAddr(name); {
	case err == nil && ip.Is4():
		family = "ip4"
	case err == nil:
		family = "ip6"
	case strings.ContainsAny(name, "/: @") || strings.Trim(name, "0123456789.") == "":
		return nil, fmt.Errorf("%q is neither an IP address nor a host name", name)
	}
	machine, err := ma.NewComponent(family, name)
	if err != nil {
		return nil, err
	}
	return tcpAndQUIC(machine.Multiaddr(), uint16(port)), nil
}

func tcpAndQUIC(machine ma.Multiaddr, port uint16) []ma.Multiaddr {
	return []ma.Multiaddr{
		machine.Encapsulate(ma.StringCast(fmt.Sprintf("/tcp/%d", port))),
		machine.Encapsulate(ma.StringCast(fmt.Sprintf("/udp/%d/quic-v1", port))),
	}
}

// CheckAnnounce refuses addresses that nobody could dial.
func CheckAnnounce(addrs []ma.Multiaddr) error {
	for _, addr := range addrs {
		if addr[1].Value() == "0" || manet.IsIPUnspecified(addr) {
			return fmt.Errorf("announce: members cannot dial %s; give a host and a port that they can reach", addr)
		}
	}
	return nil
}

// OnLoopback reports whether none of the addresses leads beyond this machine.
func OnLoopback(addrs []ma.Multiaddr) bool {
	return !slices.ContainsFunc(addrs, func(addr ma.Multiaddr) bool { return !IsLoopback(addr) && !addr.Equal(privateMark) })
}

// ListenEverywhere returns free ports on every IPv4 interface.
func ListenEverywhere() []ma.Multiaddr { return tcpAndQUIC(ma.StringCast("/ip4/0.0.0.0"), 0) }

// AtPortOf returns listen with the port of addr.
func AtPortOf(listen []ma.Multiaddr, addr ma.Multiaddr) (moved []ma.Multiaddr) {
	port, _ := strconv.ParseUint(addr[1].Value(), 10, 16) // ParseAddrs has checked it
	for _, own := range listen {
		if IsTCP(own) {
			moved = append(moved, tcpAndQUIC(own[:1], uint16(port))...)
		}
	}
	return moved
}

// DefaultListen chooses where to listen, given the peers to be reached: free
// ports on loopback if they are all there, and else on every interface.
func DefaultListen(others []ma.Multiaddr) []ma.Multiaddr {
	remote := slices.DeleteFunc(slices.Clone(others), IsLoopback)
	if len(remote) == 0 {
		return tcpAndQUIC(ma.StringCast("/ip4/127.0.0.1"), 0)
	}
	listen := ListenEverywhere()
	// Listening on IPv6 fails where it is turned off, so it needs a reason.
	if slices.ContainsFunc(remote, isIPv6) {
		listen = append(listen, tcpAndQUIC(ma.StringCast("/ip6/::"), 0)...)
	}
	return listen
}

// IsLoopback reports whether an address is a loopback IP or localhost.
func IsLoopback(addr ma.Multiaddr) bool {
	return manet.IsIPLoopback(addr) || len(addr) > 0 && addr[0].Value() == "localhost"
}

func isIPv6(addr ma.Multiaddr) bool {
	return len(addr) > 0 && (addr[0].Code() == ma.P_IP6 || addr[0].Code() == ma.P_DNS6)
}

// Addrs returns the host's addresses, each with its peer id, for others to dial.
func Addrs(h host.Host) []string {
	var texts []string
	for _, addr := range h.Addrs() {
		texts = append(texts, fmt.Sprintf("%s/p2p/%s", addr, h.ID()))
	}
	slices.Sort(texts)
	return texts
}

// Group sorts addresses into those of one peer each, in order of first mention.
// They go together by peer id or, where they have none, by host and port.
func Group(addrs []ma.Multiaddr) [][]ma.Multiaddr {
	var groups [][]ma.Multiaddr
	index := map[string]int{}
	for _, addr := range addrs {
		key := hostPort(addr)
		if _, id := peer.SplitAddr(addr); id != "" {
			key = id.String()
		}
		if _, ok := index[key]; !ok {
			index[key] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], addr)
	}
	return groups
}

// IsTCPOrQUIC reports whether an address is a host with a TCP or QUIC port, and at
// most a peer id after that.
func IsTCPOrQUIC(addr ma.Multiaddr) bool { return hostPort(addr) != "" }

// hostPort returns "" unless addr is a TCP or QUIC address.
func hostPort(addr ma.Multiaddr) string {
	addr, _ = peer.SplitAddr(addr)
	tcp := len(addr) == 2 && addr[1].Code() == ma.P_TCP
	quic := len(addr) == 3 && addr[1].Code() == ma.P_UDP && addr[2].Code() == ma.P_QUIC_V1
	if !tcp && !quic {
		return ""
	}
	return net.JoinHostPort(addr[0].Value(), addr[1].Value())
}

func withoutPeer(addrs []ma.Multiaddr) []ma.Multiaddr {
	var bare []ma.Multiaddr
	for _, addr := range addrs {
		if addr, _ := peer.SplitAddr(addr); len(addr) > 0 {
			bare = append(bare, addr)
		}
	}
	return bare
}
