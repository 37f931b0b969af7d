package endpoint

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var echoPath = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	WriteJSON(w, http.StatusOK, r.URL.Path)
})

func serve(t *testing.T, dir string, h http.Handler, public ...string) (*Server, *Client) {
	t.Helper()
	server, err := Serve(Config{Dir: dir, Info: Info{Peer: "peer"}, Handler: h, Public: public})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	client, err := Connect(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	return server, client
}

func send(t *testing.T, method, url string, edit func(*http.Request)) (status int, cookies []*http.Cookie) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	if edit != nil {
		edit(req)
	}
	resp, err := local.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode, resp.Cookies()
}

func TestWhoIsLetIn(t *testing.T) {
	server, client := serve(t, t.TempDir(), echoPath, "/open", "/pages/")
	status, cookies := send(t, http.MethodGet, client.LoginURL("/private?format=dot"), nil)
	if status != http.StatusOK || len(cookies) != 1 {
		t.Fatalf("login gave %d and %v", status, cookies)
	}
	cookie := cookies[0]
	if cookie.SameSite != http.SameSiteStrictMode || !cookie.HttpOnly || cookie.Value == client.Token {
		t.Errorf("unsafe cookie %v", cookie)
	}
	bearer := func(token string) func(*http.Request) {
		return func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+token) }
	}
	withCookie := func(r *http.Request) { r.AddCookie(cookie) }

	for _, tc := range []struct {
		name, method, path string
		edit               func(*http.Request)
		want               int
	}{
		{"token", "POST", "/private", bearer(client.Token), 200},
		{"no token", "GET", "/private", nil, 401},
		{"wrong token", "GET", "/private", bearer(client.Token[1:]), 401},
		{"health", "GET", "/healthz", nil, 200},
		{"public", "GET", "/open", nil, 200},
		{"below an exact public path", "GET", "/open/more", nil, 401},
		{"public folder", "GET", "/pages/a.js", nil, 200},
		{"out of a public folder", "GET", "/pages/../private", nil, 401},
		{"writing to a public path", "POST", "/open", nil, 401},
		{"cookie", "GET", "/debug/topology", withCookie, 200},
		{"cookie beyond the page", "GET", "/private", withCookie, 401},
		{"cookie out of the page's folder", "GET", "/debug/../private", withCookie, 401},
		{"writing with the cookie", "POST", "/debug/topology", withCookie, 401},
		{"cookie as token", "POST", "/private", bearer(cookie.Value), 401},
		{"wrong login", "GET", "/private?token=guess", nil, 401},
		{"writing with a login", "POST", "/private?token=" + client.Token, nil, 401},
		{"localhost", "GET", "/open", func(r *http.Request) { r.Host = "localhost:1" }, 200},
		{"another Host header", "GET", "/open", func(r *http.Request) { r.Host = "localhost.example" }, 403},
	} {
		if got, _ := send(t, tc.method, server.URL()+tc.path, tc.edit); got != tc.want {
			t.Errorf("%s: got %d, want %d", tc.name, got, tc.want)
		}
	}
}

func TestServeRefusesOtherAddresses(t *testing.T) {
	for _, addr := range []string{"0.0.0.0:0", "[::]:0", "8080", "127.0.0.1:99999"} {
		if _, err := Serve(Config{Dir: t.TempDir(), Reach: Reach{Addr: addr}, Handler: echoPath}); !errors.Is(err, ErrAddress) {
			t.Errorf("%s: got %v, want ErrAddress", addr, err)
		}
	}
}

func TestCloseEndsStreamsAndRemovesTheFile(t *testing.T) {
	dir := t.TempDir()
	server, client := serve(t, dir, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stream" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			_, _ = io.WriteString(w, "goodbye")
		}
	}))
	if info, err := os.Stat(filepath.Join(dir, fileName)); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, %v; want a private file", info, err)
	}
	resp, err := client.Do(t.Context(), http.MethodGet, "/stream", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if err := server.Close(); err != nil {
		t.Fatal(err)
	}
	if body, err := io.ReadAll(resp.Body); string(body) != "goodbye" || err != nil {
		t.Errorf("the stream ended with %q, %v", body, err)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 || entries[0].Name() != scrapeFile {
		t.Errorf("left behind %v, want only the token for metrics", entries)
	}
	if _, err := Connect(t.Context(), dir); !errors.Is(err, ErrNotRunning) {
		t.Errorf("got %v, want ErrNotRunning", err)
	}
}

func TestStaleFileIsNotRunningAndKeepsItsToken(t *testing.T) {
	successor := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token went to the port's next owner")
		}
	}))
	defer successor.Close()
	dir := t.TempDir()
	stale, _ := json.Marshal(Info{Version: fileVersion, URL: successor.URL, Token: "old"})
	if err := os.WriteFile(filepath.Join(dir, fileName), stale, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Connect(t.Context(), dir); !errors.Is(err, ErrNotRunning) {
		t.Errorf("got %v, want ErrNotRunning", err)
	}
}

func TestBadFileIsNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), fileName)
	for _, content := range []string{`{"url":`, `{"version": 2}`, `{"version": 1, "url": "http://node.invalid"}`} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := readInfo(path); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v", content, err)
		}
	}
}

func TestErrorsReachTheClientEvenFromAnUnhealthyServer(t *testing.T) {
	_, client := serve(t, t.TempDir(), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		WriteError(w, http.StatusServiceUnavailable, errors.New("keys ran out"))
	}))
	var got *StatusError
	err := client.GetJSON(t.Context(), "/v1/status", new(string))
	if !errors.As(err, &got) || *got != (StatusError{503, "keys ran out"}) {
		t.Errorf("got %#v", err)
	}
}
