package keyserver

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
)

// Init picks a port below those that systems hand to outgoing connections, so
// that none takes it while the server is stopped.
const (
	firstPort    = 20000
	lastPort     = 32767
	portAttempts = 64
)

// maxInviteAddrs keeps tokens short on a machine with many interfaces.
const maxInviteAddrs = 12

// addresses say where the server listens and where members should dial it.
type addresses struct {
	Listen   []string `json:"listen,omitempty"`
	Announce []string `json:"announce,omitempty"`
	// Port stands in for port 0, in Listen or in the default for it.
	Port string `json:"port"`
}

// fixAddresses settles the port, so that invites can be made before a first run.
func fixAddresses(e env.Env, listen, announce []string) (addresses, error) {
	a := addresses{Listen: listen, Announce: announce, Port: "0"}
	listening, announced, err := a.parse()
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

// with returns the addresses of a run that names its own.
func (a addresses) with(listen, announce []string) addresses {
	if len(listen) > 0 {
		a.Listen = listen
	}
	if len(announce) > 0 {
		a.Announce = announce
	}
	return a
}

func (a addresses) parse() (listen, announce []ma.Multiaddr, err error) {
	if announce, err = p2p.ParseAddrs(a.Announce); err != nil {
		return nil, nil, invalidf("announce: %w", err)
	}
	for _, addr := range announce {
		if hasNoPort(addr) || manet.IsIPUnspecified(addr) {
			return nil, nil, invalidf("announce: members cannot dial %s; give a host and a port that they can reach", addr)
		}
	}
	if listen, err = p2p.ParseAddrs(a.Listen); err != nil {
		return nil, nil, invalidf("listen: %w", err)
	}
	if len(listen) == 0 {
		listen = p2p.DefaultListen(announce)
	}
	for i, addr := range listen {
		if !manet.IsThinWaist(addr) || portOf(addr) == "" {
			return nil, nil, invalidf("listen: %s is not an IP address and a port; write one such as 0.0.0.0:4100", addr)
		}
		if listen[i], err = fillPort(addr, a.Port); err != nil {
			return nil, nil, err
		}
	}
	return listen, announce, nil
}

// reachable returns the addresses that members should dial.
func (a addresses) reachable() ([]string, error) {
	listen, addrs, err := a.parse()
	if err != nil {
		return nil, err
	}
	if len(addrs) == 0 {
		if addrs = listen; slices.ContainsFunc(listen, manet.IsIPUnspecified) {
			if addrs, err = manet.ResolveUnspecifiedAddresses(listen, nil); err != nil {
				return nil, fmt.Errorf("list this machine's addresses: %w", err)
			}
		}
	}
	return forInvites(addrs), nil
}

// forInvites puts first the addresses that other machines can use.
func forInvites(addrs []ma.Multiaddr) []string {
	var remote, local []string
	for _, addr := range addrs {
		switch addr, _ := peer.SplitAddr(addr); {
		case p2p.IsLoopback(addr):
			local = append(local, addr.String())
		case !manet.IsIP6LinkLocal(addr):
			remote = append(remote, addr.String())
		}
	}
	// In a fixed order, so that a restart does not look like a move.
	slices.Sort(remote)
	slices.Sort(local)
	all := append(remote, local...)
	return all[:min(len(all), maxInviteAddrs)]
}

func isPort(c ma.Component) bool { return c.Code() == ma.P_TCP || c.Code() == ma.P_UDP }

func portOf(addr ma.Multiaddr) string {
	if i := slices.IndexFunc(addr, isPort); i >= 0 {
		return addr[i].Value()
	}
	return ""
}

func hasNoPort(addr ma.Multiaddr) bool { return portOf(addr) == "" || portOf(addr) == "0" }

// fillPort replaces port 0.
func fillPort(addr ma.Multiaddr, port string) (ma.Multiaddr, error) {
	if portOf(addr) != "0" {
		return addr, nil
	}
	i := slices.IndexFunc(addr, isPort)
	filled, err := ma.NewComponent(addr[i].Protocol().Name, port)
	if err != nil {
		return nil, err
	}
	return slices.Replace(slices.Clone(addr), i, i+1, *filled), nil
}

// freePort finds a port that is free for TCP and UDP at all the addresses.
func freePort(e env.Env, listen []ma.Multiaddr) (string, error) {
	if e.ListenUDP != nil {
		return simulatedPort(e)
	}
	var err error
	for range portAttempts {
		port := strconv.Itoa(firstPort + rand.IntN(lastPort-firstPort+1))
		if err = tryPort(listen, port); err == nil {
			return port, nil
		}
	}
	return "", fmt.Errorf("found no free port (%w); check the address to listen on", err)
}

// simulatedPort lets a simulated network choose, as that never hands a port out twice.
func simulatedPort(e env.Env) (string, error) {
	socket, err := e.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4zero})
	if err != nil {
		return "", err
	}
	_, port, err := net.SplitHostPort(socket.LocalAddr().String())
	return port, errors.Join(err, socket.Close())
}

func tryPort(listen []ma.Multiaddr, port string) error {
	var config net.ListenConfig
	for _, addr := range listen {
		hostPort := net.JoinHostPort(addr[0].Value(), port)
		tcp, err := config.Listen(context.Background(), "tcp", hostPort)
		if err != nil {
			return err
		}
		udp, err := config.ListenPacket(context.Background(), "udp", hostPort)
		if err == nil {
			err = udp.Close()
		}
		if err := errors.Join(err, tcp.Close()); err != nil {
			return err
		}
	}
	return nil
}
