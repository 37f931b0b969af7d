package keyserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"

	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/replication"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// Config says how to run a key server.
type Config struct {
	// Dir is the state folder that Init filled.
	Dir string
	// Listen and Announce replace those given to Init, for this run. Invites
	// hold the addresses of the latest run.
	Listen, Announce []string
	// MDNS announces the server on its LAN, to members that look for it there.
	MDNS bool
	// Follow is a token from Admin.AddReplica. It makes an empty Dir a replica's,
	// for which Listen and Announce then count as given to Init. Later runs need none.
	Follow string
	// HTTP is the address of the status API. Empty means none, whatever the next three fields say. It must be on
	// loopback, unless TLSCert or BehindProxy is set; the server then also serves plain HTTP on a loopback port.
	// Port 0 means the last run's port if that is free, or else any.
	HTTP string
	// TLSCert and TLSKey name the PEM files with which to serve HTTP over TLS. They may be replaced while it runs.
	TLSCert, TLSKey string
	// BehindProxy allows plain HTTP beyond loopback, for when a proxy encrypts the traffic or only trusted programs
	// can reach the address.
	BehindProxy bool
	// Log may be nil.
	Log *slog.Logger
	// Env is for Hedgerow's own simulations, which give each server a clock and a
	// network of its own. Programs leave it unset.
	Env env.Env
}

// A Server is a running key server. It is safe for concurrent use.
type Server struct {
	// A rekey changes the server's peer id and all that it signs with, so it then starts a new instance of itself.
	instance atomic.Pointer[instance]

	// failed is cancelled, with the cause, once the server can issue nothing more.
	failed context.Context
	fail   context.CancelCauseFunc
	// close stops the server, and returns an error only the first time.
	close func() error
}

// Start serves the network in config.Dir until Close. Members can dial it as soon as Start returns. A replica's first
// run waits for the primary until ctx ends.
func Start(ctx context.Context, config Config) (*Server, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// This comes first, since a replica can join only once with its token.
	if err := config.checkHTTP(); err != nil {
		return nil, err
	}
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	if config.Follow != "" {
		err := replication.Join(ctx, replication.JoinConfig{
			Dir: config.Dir, Token: config.Follow, Listen: config.Listen, Announce: config.Announce,
			Env: config.Env, Log: config.Log,
		})
		if err != nil {
			return nil, err
		}
	}
	if err := store.CheckExists(config.Dir); err != nil {
		return nil, err
	}
	lock, err := store.Lock(config.Dir)
	if err != nil {
		return nil, err
	}
	first, err := startInstance(ctx, config)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}

	s := new(Server)
	s.instance.Store(first)
	s.failed, s.fail = context.WithCancelCause(context.Background())
	running := newTasks(context.WithoutCancel(ctx), config.Log, nil)
	running.onClose(lock.Close)
	running.onClose(func() error {
		running.wait()
		return s.current().tasks.close()
	})
	running.run(func(ctx context.Context) { s.supervise(ctx, config) })
	s.close = running.close
	return s, nil
}

func (s *Server) current() *instance { return s.instance.Load() }

// supervise starts a new instance after each rekey, until ctx ends or the server fails.
func (s *Server) supervise(ctx context.Context, config Config) {
	for {
		last := s.current()
		select {
		case <-ctx.Done():
			return
		case <-last.monitor.Damaged():
			s.fail(last.monitor.Damage())
			return
		case <-last.monitor.Rekeyed():
		}
		if err := last.tasks.close(); err != nil {
			config.Log.Warn("cannot stop cleanly before the change of master key", "error", err)
		}
		next, err := startInstance(ctx, config)
		if err != nil {
			if ctx.Err() == nil {
				s.fail(fmt.Errorf("cannot start again with the new master key: %w", err))
			}
			return
		}
		s.instance.Store(next)
		config.Log.Info("now serving under the new master key", "peer", next.host.ID())
	}
}

// Addrs returns the addresses that members can dial, with the peer id. A rekey changes that.
func (s *Server) Addrs() []string { return p2p.Addrs(s.current().host) }

// Status describes the server, as GET /v1/status does.
func (s *Server) Status() report.Status { return s.current().status() }

// Health returns nil if the server can issue keys, and otherwise says why not, as GET /healthz does. The error is safe
// to show to anybody: it names no file, which the log and [Server.Err] do.
func (s *Server) Health() error {
	if s.Err() != nil {
		return errUnreadable
	}
	return s.current().health()
}

// Schema returns the schema in force, in TOML. GET /v1/schema describes it.
func (s *Server) Schema() string { return s.current().cache.Policy().Schema }

// Metrics returns the handler that serves the server's figures to Prometheus, as GET /metrics does. A program can put
// it on an HTTP server of its own. It asks for no token.
func (s *Server) Metrics() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.current().metrics.ServeHTTP(w, r) })
}

// Close stops the server and frees its folder. Later calls do nothing.
func (s *Server) Close() error { return s.close() }

// Done is closed if the server finds its master key or database damaged, or cannot start again after a rekey. It then
// issues nothing more, and the caller should Close it.
func (s *Server) Done() <-chan struct{} { return s.failed.Done() }

// Err is nil until Done is closed, and then says why it is.
func (s *Server) Err() error {
	if err := s.current().monitor.Damage(); err != nil {
		s.fail(err) // The caller may have met the damage before supervise has.
	}
	return context.Cause(s.failed)
}
