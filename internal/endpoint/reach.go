package endpoint

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strconv"
)

const loopbackHost = "127.0.0.1"

// ErrAddress is wrapped by the error for an address that Serve will not use.
var ErrAddress = errors.New("bad HTTP address")

// Reach says from where an endpoint can be reached. The zero value is a free port on loopback.
type Reach struct {
	// Addr is host:port. Without TLS or a proxy it must be on loopback. With either it is
	// a second listener, for other machines, and an empty host means all interfaces.
	Addr string
	// TLSCert and TLSKey name PEM files, which may be replaced while the endpoint runs.
	TLSCert, TLSKey string
	// BehindProxy says that something else encrypts the traffic to Addr.
	BehindProxy bool
	// AllowOrigins lists the origins of the web pages that may call the endpoint.
	AllowOrigins []string
}

// Check returns the error that Serve would give for r itself. It lets a process
// refuse bad settings before it does anything that cannot be undone.
func (r Reach) Check() error {
	_, err := r.plan(slog.New(slog.DiscardHandler))
	return err
}

// A plan is a Reach that has been checked, and whose files have been read.
type plan struct {
	local address
	// remote is nil if nothing is served to other machines, and certificate if there is no TLS.
	remote      *address
	certificate *certificate
	origins     origins
}

type address struct {
	host string
	port uint16
}

func (a address) String() string { return net.JoinHostPort(a.host, strconv.Itoa(int(a.port))) }

func (r Reach) plan(log *slog.Logger) (p plan, err error) {
	addr, err := parseAddress(r.Addr)
	if err != nil {
		return p, err
	}
	if p.origins, err = parseOrigins(r.AllowOrigins); err != nil {
		return p, err
	}
	useTLS := r.TLSCert != "" || r.TLSKey != ""
	switch {
	case useTLS && (r.TLSCert == "" || r.TLSKey == ""):
		return p, errors.New("TLS needs both a certificate and its key; give --tls-cert and --tls-key")
	case useTLS && r.BehindProxy:
		return p, errors.New("give --tls-cert and --tls-key, or --behind-proxy, not both; a proxy can speak TLS to the process without that flag")
	case useTLS:
		p.local, p.remote = address{host: loopbackHost}, &addr
		p.certificate, err = loadCertificate(r.TLSCert, r.TLSKey, log)
	case r.BehindProxy:
		p.local, p.remote = address{host: loopbackHost}, &addr
	case addr.host == "":
		p.local = address{loopbackHost, addr.port}
	case isLoopback(addr.host):
		p.local = addr
	default:
		err = fmt.Errorf("%w %q: beyond loopback, tokens and events would travel unencrypted; use %s:%d, "+
			"or give a node or key server --tls-cert and --tls-key, or --behind-proxy if something else encrypts them",
			ErrAddress, r.Addr, loopbackHost, addr.port)
	}
	return p, err
}

func parseAddress(text string) (address, error) {
	host, portText, splitErr := net.SplitHostPort(cmp.Or(text, ":"))
	port, err := strconv.ParseUint(cmp.Or(portText, "0"), 10, 16)
	if splitErr != nil || err != nil {
		return address{}, fmt.Errorf("%w %q: write host:port, such as 127.0.0.1:8080", ErrAddress, text)
	}
	if host == "localhost" {
		host = loopbackHost
	}
	return address{host, uint16(port)}, nil
}

// remoteURL returns what to tell those on other machines. Nobody can dial "all
// interfaces", so a name from the certificate, or the machine's own, stands for that.
func (p plan) remoteURL(port uint16) string {
	scheme, host := "http://", p.remote.host
	var certified string
	if p.certificate != nil {
		scheme, certified = "https://", p.certificate.name()
	}
	if ip, _ := netip.ParseAddr(host); host == "" || ip.IsUnspecified() {
		machine, _ := os.Hostname()
		host = cmp.Or(certified, machine, "localhost")
	}
	return scheme + address{host, port}.String()
}
