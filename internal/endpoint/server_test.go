package endpoint

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"testing"
	"time"
)

func dialTCP(t *testing.T, address string) net.Conn {
	t.Helper()
	u, err := url.Parse(address)
	check(t, err)
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", u.Host)
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(headerTimeout/2)))
	return conn
}

var echoPeer = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	WriteJSON(w, http.StatusOK, r.Proto+" "+r.RemoteAddr)
})

func getText(t *testing.T, c *Client, path string) (text string) {
	t.Helper()
	check(t, c.GetJSON(t.Context(), path, &text))
	return text
}

func TestRemoteStrangersPushOutOnlyEachOther(t *testing.T) {
	s := start(t, Config{Reach: overTLS(t), Handler: echoPeer})
	loggedIn, nearby := getText(t, s.remote, "/"), dialTCP(t, s.local.URL)
	oldest := dialTCP(t, s.remote.URL)
	for range maxStrangers {
		dialTCP(t, s.remote.URL)
	}
	if _, err := oldest.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest stranger got %v, want EOF", err)
	}
	if now := getText(t, s.remote, "/"); now != loggedIn {
		t.Errorf("the connection from %s gave way to one from %s", loggedIn, now)
	}
	_, err := io.WriteString(nearby, "GET /healthz HTTP/1.0\r\nHost: localhost\r\n\r\n")
	check(t, err)
	if got, err := io.ReadAll(nearby); !bytes.Contains(got, []byte("200 OK")) {
		t.Errorf("the local stranger got %q, %v", got, err)
	}
}

// A fakeConn has only an address, and knows whether it was closed.
type fakeConn struct {
	net.Conn
	ip     string
	closed bool
}

func (c *fakeConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(c.ip)} }
func (c *fakeConn) Close() error         { c.closed = true; return nil }

func TestAFloodFromOneAddressSparesTheOthers(t *testing.T) {
	var s strangers
	slow, flood := &fakeConn{ip: "192.0.2.1"}, &fakeConn{ip: "2001:db8::1"}
	s.arrive(t.Context(), slow)
	s.arrive(t.Context(), flood)
	for range 2 * maxStrangers {
		s.arrive(t.Context(), &fakeConn{ip: "2001:db8::2"})
	}
	if slow.closed || !flood.closed || len(s.conns) != maxStrangers {
		t.Errorf("closed the other: %t, and the flood's oldest: %t; %d are left", slow.closed, flood.closed, len(s.conns))
	}
	if s.remove(slow); len(s.counts) != 1 {
		t.Errorf("still counting %v", s.counts)
	}
}

func TestOverHTTP2AStalledRequestHoldsUpOnlyItself(t *testing.T) {
	writers, cutOff := make(chan *http.ResponseController, 1), make(chan error, 1)
	mux := http.NewServeMux()
	mux.Handle("/", echoPeer)
	mux.HandleFunc("/endless", func(w http.ResponseWriter, _ *http.Request) {
		writers <- http.NewResponseController(w)
		var err error
		for err == nil {
			_, err = w.Write(make([]byte, 64<<10))
		}
		cutOff <- err
	})
	mux.HandleFunc("/deaf", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	mux.HandleFunc("/upload", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		echoPeer(w, r)
	})
	s := start(t, Config{Reach: overTLS(t), Handler: mux})
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()

	connection := getText(t, s.remote, "/")
	unread, err := s.remote.Do(ctx, http.MethodGet, "/endless", nil)
	check(t, err)
	defer unread.Body.Close()
	stuck, feed := io.Pipe()
	defer feed.Close()
	go func() {
		if resp, err := s.remote.Do(ctx, http.MethodPost, "/deaf", stuck); err == nil {
			resp.Body.Close()
		}
	}()
	_, err = feed.Write(make([]byte, streamBuffer))
	check(t, err)

	resp, err := s.remote.Do(ctx, http.MethodPost, "/upload", bytes.NewReader(make([]byte, 2*connectionBuffer)))
	check(t, err)
	defer resp.Body.Close()
	if got, _ := io.ReadAll(resp.Body); resp.ProtoMajor != 2 || !bytes.Contains(got, []byte(connection)) {
		t.Errorf("got %s, want HTTP/2 on %s", got, connection)
	}

	// This is how a node cuts off a client that another has replaced.
	check(t, (<-writers).SetWriteDeadline(time.Now()))
	select {
	case <-cutOff:
	case <-ctx.Done():
		t.Fatal("the deadline did not end the write")
	}
	if now := getText(t, s.remote, "/"); now != connection {
		t.Errorf("that ended the whole connection from %s", connection)
	}
}

func TestFailedHandshakesStayOutOfTheLog(t *testing.T) {
	log := new(logbook)
	s := start(t, Config{Reach: overTLS(t), Log: log.logger()})
	const tries = 50
	for range tries {
		conn := dialTCP(t, s.remote.URL)
		_, err := io.WriteString(conn, "GET /?token=secret HTTP/1.1\r\n\r\n")
		check(t, err)
		_, _ = io.ReadAll(conn)
	}
	check(t, s.Close())
	if lines := log.count("\n"); lines == 0 || lines > tries/5 || log.count("DEBUG") != lines || log.count("secret") > 0 {
		t.Errorf("the log is:\n%s", &log.text)
	}
}
