// Command natpmp is a router's NAT-PMP server (RFC 6886), for tests. It forwards
// ports by adding rules to the nftables chain "nat forwarded".
//
// Usage: natpmp INSIDE OUTSIDE, the router's two addresses.
package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"os/exec"
)

const port = 5351

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: natpmp INSIDE OUTSIDE")
	}
	inside, outside := netip.MustParseAddr(os.Args[1]), netip.MustParseAddr(os.Args[2])
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(inside, port)))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Fprintln(os.Stderr, "ready")
	for request := make([]byte, 12); ; {
		size, from, err := conn.ReadFromUDPAddrPort(request)
		if err != nil {
			log.Fatal(err)
		}
		// Version, operation, success, and the time since the start.
		reply := []byte{0, 128 + request[1], 0, 0, 0, 0, 0, 1}
		switch size {
		case 2:
			reply = append(reply, outside.AsSlice()...)
		case 12:
			forward(request, from.Addr(), outside)
			reply = append(reply, request[4:]...) // the ports and the lifetime, as asked
		}
		if _, err := conn.WriteToUDPAddrPort(reply, from); err != nil {
			log.Fatal(err)
		}
	}
}

func forward(request []byte, client, outside netip.Addr) {
	protocol := map[byte]string{1: "udp", 2: "tcp"}[request[1]]
	private, public := binary.BigEndian.Uint16(request[4:]), binary.BigEndian.Uint16(request[6:])
	if public == 0 {
		return // The client gives the port up; the rule goes with the namespace.
	}
	rule := fmt.Sprintf("add rule nat forwarded ip daddr %s %s dport %d dnat to %s:%d", outside, protocol, public, client, private)
	if out, err := exec.CommandContext(context.Background(), "nft", rule).CombinedOutput(); err != nil {
		log.Fatalf("nft %s: %v: %s", rule, err, out)
	}
}
