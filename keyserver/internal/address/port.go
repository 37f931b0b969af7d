package address

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/env"
)

// The port is chosen from below the range that systems use for outgoing connections, so that none of those takes it
// while the server is stopped.
const (
	firstPort    = 20000
	lastPort     = 32767
	portAttempts = 64
)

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
