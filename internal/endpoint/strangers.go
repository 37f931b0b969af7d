package endpoint

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
)

// maxStrangers bounds the connections that have not shown the token.
const maxStrangers = 512

// strangers keeps other users from using up the process's descriptors. Past
// the limit the oldest connection is closed, so the owner always gets in.
type strangers struct {
	mu    sync.Mutex
	conns []net.Conn
}

type connKey struct{}

// arrive is a server's ConnContext.
func (s *strangers) arrive(ctx context.Context, conn net.Conn) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.conns) == maxStrangers {
		_ = s.conns[0].Close()
		s.conns = slices.Delete(s.conns, 0, 1)
	}
	s.conns = append(s.conns, conn)
	return context.WithValue(ctx, connKey{}, conn)
}

// change is a server's ConnState.
func (s *strangers) change(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		s.remove(conn)
	}
}

// recognize exempts the connection of a request that has shown the token.
func (s *strangers) recognize(r *http.Request) {
	conn, _ := r.Context().Value(connKey{}).(net.Conn)
	s.remove(conn)
}

func (s *strangers) remove(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.conns, conn); i >= 0 {
		s.conns = slices.Delete(s.conns, i, i+1)
	}
}
