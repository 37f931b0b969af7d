package endpoint

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
)

// maxStrangers bounds a listener's connections that have not shown a token.
const maxStrangers = 512

// strangers keeps those without a token from using up the process's descriptors.
// At the limit, the client with the most such connections loses its oldest. So a
// flood from one address closes no other's, and whoever has a token always gets in.
type strangers struct {
	mu sync.Mutex
	// conns has the oldest first, and counts says how many of them each client has.
	conns  []stranger
	counts map[netip.Prefix]int
}

type stranger struct {
	conn   net.Conn
	client netip.Prefix
}

type connKey struct{}

// arrive is a server's ConnContext.
func (s *strangers) arrive(ctx context.Context, conn net.Conn) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.conns) == maxStrangers {
		s.evictLocked()
	}
	if s.counts == nil {
		s.counts = map[netip.Prefix]int{}
	}
	client := blockOf(conn.RemoteAddr().String())
	s.conns = append(s.conns, stranger{conn, client})
	s.counts[client]++
	return context.WithValue(ctx, connKey{}, conn)
}

func (s *strangers) evictLocked() {
	// Of several that are equal, MaxFunc returns the first.
	conn := slices.MaxFunc(s.conns, func(a, b stranger) int { return s.counts[a.client] - s.counts[b.client] }).conn
	s.removeLocked(conn)
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn() // Closing TLS politely can wait for seconds.
	}
	_ = conn.Close()
}

// change is a server's ConnState.
func (s *strangers) change(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		s.remove(conn)
	}
}

// recognize exempts the connection of a request that has shown a token.
func (s *strangers) recognize(r *http.Request) {
	conn, _ := r.Context().Value(connKey{}).(net.Conn)
	s.remove(conn)
}

func (s *strangers) remove(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeLocked(conn)
}

func (s *strangers) removeLocked(conn net.Conn) {
	i := slices.IndexFunc(s.conns, func(other stranger) bool { return other.conn == conn })
	if i < 0 {
		return
	}
	client := s.conns[i].client
	s.conns = slices.Delete(s.conns, i, i+1)
	if s.counts[client]--; s.counts[client] == 0 {
		delete(s.counts, client)
	}
}
