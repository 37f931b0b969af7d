package endpoint

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
)

const (
	portsFile    = "ports.json"
	portsVersion = 1
)

// ports is the content of ports.json. Unlike endpoint.json, it outlasts the process.
type ports struct {
	Version int    `json:"version"`
	Local   uint16 `json:"local"`
	Remote  uint16 `json:"remote,omitempty"`
}

// readPorts returns no ports for a file that it cannot use: any free port will do then.
func readPorts(dir string) ports {
	var last ports
	data, err := statefile.Read(filepath.Join(dir, portsFile))
	if err != nil || json.Unmarshal(data, &last) != nil || last.Version != portsVersion {
		return ports{}
	}
	return last
}

func (p ports) write(dir string) error {
	data, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return statefile.Write(filepath.Join(dir, portsFile), append(data, '\n'))
}

// listeners are an endpoint's sockets. The remote one may be nil.
type listeners struct{ local, remote net.Listener }

// listen opens the plan's sockets. With keep, it prefers the ports of the last run in dir.
func (p plan) listen(dir string, keep bool, log *slog.Logger) (l listeners, err error) {
	var last ports
	if keep {
		last = readPorts(dir)
	}
	// A run without a remote listener remembers that port for the next run with one.
	now, wantLocal := ports{Version: portsVersion, Remote: last.Remote}, last.Local
	if p.remote != nil {
		if l.remote, err = listenAt(*p.remote, last.Remote); err != nil {
			return l, err
		}
		now.Remote = portOf(l.remote)
		if p.remote.port == 0 && last.Remote != 0 && now.Remote != last.Remote {
			log.Warn("the last run's HTTP port is taken, so other machines need the new one", "old", last.Remote, "new", now.Remote)
		}
		if wantLocal == now.Remote {
			wantLocal = 0 // Some systems would let a loopback socket hide part of the remote one.
		}
	}
	if l.local, err = listenAt(p.local, wantLocal); err == nil {
		if now.Local = portOf(l.local); keep && now != last {
			err = now.write(dir)
		}
	}
	if err != nil {
		l.close()
	}
	return l, err
}

// listenAt tries the preferred port first, if addr leaves the port open.
func listenAt(addr address, preferred uint16) (net.Listener, error) {
	if addr.port == 0 && preferred != 0 {
		if listener, err := listenAt(address{addr.host, preferred}, 0); err == nil {
			return listener, nil
		}
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", addr.String())
	if err != nil {
		return nil, fmt.Errorf("serve HTTP: %w", err)
	}
	return listener, nil
}

func portOf(listener net.Listener) uint16 { return listener.Addr().(*net.TCPAddr).AddrPort().Port() }

func (l listeners) close() {
	for _, listener := range []net.Listener{l.local, l.remote} {
		if listener != nil {
			_ = listener.Close()
		}
	}
}
