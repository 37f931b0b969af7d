// Package address works out where a key server listens, and which addresses go into its invites and bulletins.
package address

import (
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// maxInviteAddrs keeps tokens short on a machine with many interfaces.
const maxInviteAddrs = 12

// A Config says where a server listens and where members should dial it. It is stored in the state folder.
type Config struct {
	Listen   []string `json:"listen,omitempty"`
	Announce []string `json:"announce,omitempty"`
	// Port stands in for port 0, in Listen or in the default for it.
	Port string `json:"port"`
}

// Fix checks the addresses and chooses the port, so that invites can be made before the server has ever run.
func Fix(e env.Env, listen, announce []string) (Config, error) {
	a := Config{Listen: listen, Announce: announce, Port: "0"}
	listening, announced, err := a.Parse()
	if err != nil {
		return a, err
	}
	switch {
	case len(listen) == 0 && len(announced) > 0:
		a.Port = portOf(announced[0])
	case slices.ContainsFunc(listening, hasNoPort):
		a.Port, err = freePort(e, listening)
	}
	return a, err
}

// With returns the addresses for a run that gives its own. An empty list leaves the stored one in place.
func (a Config) With(listen, announce []string) Config {
	if len(listen) > 0 {
		a.Listen = listen
	}
	if len(announce) > 0 {
		a.Announce = announce
	}
	return a
}

// Parse returns the addresses to listen on, with their ports filled in, and those to announce.
func (a Config) Parse() (listen, announce []ma.Multiaddr, err error) {
	announce, err = p2p.ParseAddrs(a.Announce)
	if err != nil {
		return nil, nil, fault.Invalidf("announce: %w", err)
	}
	for _, addr := range announce {
		if hasNoPort(addr) || manet.IsIPUnspecified(addr) {
			return nil, nil, fault.Invalidf(
				"announce: members cannot dial %s; give a host and a port that they can reach", addr)
		}
	}
	listen, err = p2p.ParseAddrs(a.Listen)
	if err != nil {
		return nil, nil, fault.Invalidf("listen: %w", err)
	}
	if len(listen) == 0 {
		listen = p2p.DefaultListen(announce)
	}
	for i, addr := range listen {
		if !manet.IsThinWaist(addr) || portOf(addr) == "" {
			return nil, nil, fault.Invalidf(
				"listen: %s is not an IP address and a port; write one such as 0.0.0.0:4100", addr)
		}
		listen[i], err = fillPort(addr, a.Port)
		if err != nil {
			return nil, nil, err
		}
	}
	return listen, announce, nil
}

// Reachable returns the addresses that members should dial.
func (a Config) Reachable() ([]string, error) {
	listen, announce, err := a.Parse()
	if err != nil {
		return nil, err
	}
	if len(announce) > 0 {
		return ForInvites(announce), nil
	}
	if slices.ContainsFunc(listen, manet.IsIPUnspecified) {
		listen, err = manet.ResolveUnspecifiedAddresses(listen, nil)
		if err != nil {
			return nil, fmt.Errorf("list this machine's addresses: %w", err)
		}
	}
	return ForInvites(listen), nil
}

// ForInvites chooses the addresses to put in an invite or a bulletin. Those that other machines can use come first.
func ForInvites(addrs []ma.Multiaddr) []string {
	var remote, local []string
	for _, addr := range addrs {
		switch addr, _ := peer.SplitAddr(addr); {
		case p2p.IsLoopback(addr):
			local = append(local, addr.String())
		case !manet.IsIP6LinkLocal(addr):
			remote = append(remote, addr.String())
		}
	}
	// The order is fixed, so that a restart does not look like a move.
	slices.Sort(remote)
	slices.Sort(local)
	all := append(remote, local...)
	return all[:min(len(all), maxInviteAddrs)]
}
