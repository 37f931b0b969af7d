package endpoint

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
)

const (
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	closeTimeout   = time.Second
	maxHeaderBytes = 64 << 10

	// An HTTP/2 peer that has been silent for pingAfter has pingTimeout to answer a ping.
	// That frees the durable names of a client whose machine has gone.
	pingAfter   = 30 * time.Second
	pingTimeout = 15 * time.Second
	// maxStreams bounds the requests under way on one HTTP/2 connection.
	maxStreams = 250
	// A request whose body waits for the network may fill only its own share of the
	// connection's buffer, which leaves room for the other requests' bodies.
	streamBuffer     = 256 << 10
	connectionBuffer = 15 * streamBuffer
)

// A Server is a running endpoint.
type Server struct {
	info  Info
	close func() error
}

// Serve answers requests until Close, and describes the endpoint in cfg.Dir.
func Serve(cfg Config) (*Server, error) {
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	plan, err := cfg.Reach.plan(cfg.Log)
	if err != nil {
		return nil, err
	}
	scrape, err := scrapeToken(cfg.Dir)
	if err != nil {
		return nil, err
	}
	sockets, err := plan.listen(cfg.Dir, cfg.KeepPorts, cfg.Log)
	if err != nil {
		return nil, err
	}
	info, path := cfg.Info, filepath.Join(cfg.Dir, fileName)
	info.Version, info.Token = fileVersion, cmp.Or(info.Token, rand.Text())
	info.URL = "http://" + sockets.local.Addr().String()
	if sockets.remote != nil {
		info.RemoteURL = plan.remoteURL(portOf(sockets.remote))
	}
	if err := writeInfo(path, info); err != nil {
		sockets.close()
		return nil, err
	}

	requests, endRequests := context.WithCancel(context.Background())
	shared := &rules{
		next: cfg.Handler, token: info.Token, scrape: scrape, login: cfg.Login, refusal: cfg.Refuse, public: cfg.Public,
		origins: plan.origins, failures: newFailures(cfg.Log),
	}
	var serving errgroup.Group
	start := func(listener net.Listener, facing facing) {
		server := newHTTPServer(requests, newGuard(shared, facing, portOf(listener)), cfg.Log)
		if facing == facingNetwork {
			server.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: plan.certificate.get}
		}
		serving.Go(func() error { return serveUntil(requests, server, listener) })
	}
	start(sockets.local, facingLoopback)
	if plan.certificate != nil {
		start(sockets.remote, facingNetwork)
	} else if sockets.remote != nil {
		start(sockets.remote, facingProxy)
	}

	return &Server{info: info, close: sync.OnceValue(func() error {
		err := os.Remove(path)
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		endRequests()
		return errors.Join(err, serving.Wait())
	})}, nil
}

func writeInfo(path string, info Info) error {
	data, err := json.MarshalIndent(info, "", "  ")
	if err != nil {
		return err
	}
	return statefile.Write(path, append(data, '\n'))
}

func newHTTPServer(requests context.Context, g *guard, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler:           g,
		ConnContext:       g.strangers.arrive,
		ConnState:         g.strangers.change,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ErrorLog:          newErrorLog(log),
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, SendPingTimeout: pingAfter, PingTimeout: pingTimeout,
			MaxReceiveBufferPerStream: streamBuffer, MaxReceiveBufferPerConnection: connectionBuffer,
		},
	}
}

// serveUntil serves until ctx ends, and then gives the requests a moment to write their last words.
func serveUntil(ctx context.Context, server *http.Server, listener net.Listener) error {
	served := make(chan error, 1)
	go func() {
		if server.TLSConfig != nil {
			served <- server.ServeTLS(listener, "", "")
		} else {
			served <- server.Serve(listener)
		}
	}()
	<-ctx.Done()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close()
	}
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// URL returns the endpoint's address on loopback, with no path.
func (s *Server) URL() string { return s.info.URL }

// LoginURL returns an address that logs a browser in. It holds the token.
func (s *Server) LoginURL(path string) string { return (&Client{Info: s.info}).LoginURL(path) }

// Close removes endpoint.json, cancels the requests in progress and gives them
// a moment to write their last words.
func (s *Server) Close() error { return s.close() }
