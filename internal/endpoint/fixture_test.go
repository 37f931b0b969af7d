package endpoint

import (
	"cmp"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint/certtest"
)

const anyPort = "127.0.0.1:0"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// A logbook gathers a log at every level.
type logbook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) count(words string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), words)
}

func (l *logbook) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

// A site is a running endpoint, with the owner's clients of its listeners.
type site struct {
	*Server
	t             *testing.T
	dir, scrape   string
	local, remote *Client
}

func start(t *testing.T, cfg Config) *site {
	t.Helper()
	cfg.Dir = cmp.Or(cfg.Dir, t.TempDir())
	if cfg.Handler == nil {
		cfg.Handler = echoPath
	}
	server, err := Serve(cfg)
	check(t, err)
	t.Cleanup(func() { server.Close() })
	s := &site{Server: server, t: t, dir: cfg.Dir}
	s.scrape, err = scrapeToken(cfg.Dir)
	check(t, err)
	s.local, err = Connect(t.Context(), cfg.Dir)
	check(t, err)
	if s.local.RemoteURL != "" {
		s.remote, err = Dial(s.local.RemoteURL, s.local.Token, cfg.Reach.TLSCert)
		check(t, err)
		t.Cleanup(s.remote.http.CloseIdleConnections)
	}
	return s
}

func overTLS(t *testing.T) Reach {
	pair := certtest.New(t, "127.0.0.1")
	return Reach{Addr: anyPort, TLSCert: pair.Cert, TLSKey: pair.Key}
}

var behindProxy = Reach{Addr: anyPort, BehindProxy: true}

type answer struct {
	status  int
	header  http.Header
	cookies []*http.Cookie
	body    string
}

// ask sends a request, such as "GET /path", with only the given headers to the outermost listener.
func (s *site) ask(request string, headers ...string) answer {
	s.t.Helper()
	client := cmp.Or(s.remote, s.local)
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(s.t.Context(), method, client.URL+path, nil)
	check(s.t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if name == "Host" {
			req.Host = value
		}
		req.Header.Add(name, value)
	}
	resp, err := client.http.Do(req)
	check(s.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	check(s.t, err)
	return answer{resp.StatusCode, resp.Header, resp.Cookies(), strings.TrimSpace(string(body))}
}

func (s *site) expect(status int, request string, headers ...string) answer {
	s.t.Helper()
	got := s.ask(request, headers...)
	if got.status != status {
		s.t.Errorf("%s with %q: got %d %s, want %d", request, headers, got.status, got.body, status)
	}
	return got
}

func (s *site) owner() string { return bearer(s.local.Token) }

func bearer(token string) string { return "Authorization: Bearer " + token }
