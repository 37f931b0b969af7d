package endpoint

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
)

const (
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	closeTimeout   = time.Second
	maxHeaderBytes = 64 << 10
)

// ErrAddress is wrapped by the error for an address that Serve will not use.
var ErrAddress = errors.New("bad HTTP address")

// A Server is a running endpoint.
type Server struct {
	url, token string
	close      func() error
}

// Serve answers requests until Close, and describes the endpoint in cfg.Dir.
func Serve(cfg Config) (*Server, error) {
	dir, info := cfg.Dir, cfg.Info
	listener, err := listen(cfg.Reach.Addr)
	if err != nil {
		return nil, err
	}
	info.Version = fileVersion
	info.URL = "http://" + listener.Addr().String()
	info.Token = cmp.Or(info.Token, rand.Text())

	scrape, err := scrapeToken(dir)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	path := filepath.Join(dir, fileName)
	data, err := json.MarshalIndent(info, "", "  ")
	if err == nil {
		err = statefile.Write(path, append(data, '\n'))
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}

	requests, endRequests := context.WithCancel(context.Background())
	guard := newGuard(info, cfg.Handler, cfg.Public)
	guard.scrape, guard.login = scrape, cfg.Login
	server := &http.Server{
		Handler:           guard,
		ConnContext:       guard.strangers.arrive,
		ConnState:         guard.strangers.change,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()

	return &Server{url: info.URL, token: info.Token, close: sync.OnceValue(func() error {
		err := os.Remove(path)
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		endRequests()
		shutDown(server)
		if serveErr := <-served; !errors.Is(serveErr, http.ErrServerClosed) {
			err = errors.Join(err, serveErr)
		}
		return err
	})}, nil
}

// URL returns the endpoint's address, with no path.
func (s *Server) URL() string { return s.url }

// LoginURL returns an address that logs a browser in. It holds the token.
func (s *Server) LoginURL(path string) string {
	return (&Client{Info: Info{URL: s.url, Token: s.token}}).LoginURL(path)
}

// Close removes endpoint.json, cancels the requests in progress and gives them
// a moment to write their last words.
func (s *Server) Close() error { return s.close() }

func shutDown(server *http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if server.Shutdown(ctx) != nil {
		_ = server.Close()
	}
}

func listen(addr string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(cmp.Or(addr, ":"))
	if err == nil {
		port = cmp.Or(port, "0")
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return nil, fmt.Errorf("%w %q: write host:port, such as 127.0.0.1:8080", ErrAddress, addr)
	}
	if host == "" || host == "localhost" {
		host = "127.0.0.1"
	}
	if !isLoopback(host) {
		return nil, fmt.Errorf("%w %q: HTTP is served on loopback only; use 127.0.0.1:%s", ErrAddress, addr, port)
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, fmt.Errorf("serve HTTP: %w", err)
	}
	return listener, nil
}
