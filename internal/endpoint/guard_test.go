package endpoint

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestOtherPagesAreRefused(t *testing.T) {
	server, client := serve(t, t.TempDir(), echoPath)
	for _, tc := range []struct {
		headers string
		want    int
	}{
		{"Origin " + server.URL() + " Sec-Fetch-Site same-origin", 200},
		{"Sec-Fetch-Site none", 200},
		{"Sec-Fetch-Site cross-site Sec-Fetch-Dest document", 200},
		{"Origin https://page.example", 403},
		{"Origin http://127.0.0.1:1", 403},
		{"Origin null", 403},
		{"Sec-Fetch-Site same-site Sec-Fetch-Dest image", 403},
		{"Sec-Fetch-Site cross-site Sec-Fetch-Dest iframe", 403},
	} {
		for _, url := range []string{server.URL() + healthPath, client.LoginURL("/private")} {
			got, _ := send(t, http.MethodGet, url, func(r *http.Request) {
				for words := strings.Fields(tc.headers); len(words) > 0; words = words[2:] {
					r.Header.Set(words[0], words[1])
				}
			})
			if got != tc.want {
				t.Errorf("%s: got %d, want %d", tc.headers, got, tc.want)
			}
		}
	}
}

func TestAnOldProofDoesNotFoolAClient(t *testing.T) {
	info := Info{Version: fileVersion, Token: "old"}
	var proof string
	// The first answer is the process's own. Its port's next owner repeats it.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if proof == "" {
			proof = prove("old", r.Header.Get(challengeHeader))
		}
		w.Header().Set(proofHeader, proof)
	}))
	defer server.Close()
	info.URL = server.URL
	dir := t.TempDir()
	data, _ := json.Marshal(info)
	if err := os.WriteFile(filepath.Join(dir, fileName), data, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, want := range []error{nil, ErrNotRunning} {
		if _, err := Connect(t.Context(), dir); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestIdleStrangersMakeWayForTheOwner(t *testing.T) {
	proceed := make(chan struct{})
	server, client := serve(t, t.TempDir(), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stream" {
			_ = http.NewResponseController(w).Flush()
			<-proceed
			_, _ = io.WriteString(w, "still here")
		}
	}))
	stream, err := client.Do(t.Context(), http.MethodGet, "/stream", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Body.Close()

	idle := make([]net.Conn, maxStrangers+1)
	for i := range idle {
		idle[i], err = new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(server.URL(), "http://"))
		if err != nil {
			t.Fatal(err)
		}
		defer idle[i].Close()
	}
	_ = idle[0].SetReadDeadline(time.Now().Add(headerTimeout / 2))
	if _, err := idle[0].Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest stranger got %v, want EOF", err)
	}
	if status, _ := send(t, http.MethodGet, client.LoginURL("/"), nil); status != http.StatusOK {
		t.Errorf("the owner got %d", status)
	}
	close(proceed)
	if body, err := io.ReadAll(stream.Body); string(body) != "still here" {
		t.Errorf("the owner's stream ended with %q, %v", body, err)
	}
}

func TestHeadersPastTheLimitAreRefused(t *testing.T) {
	server, _ := serve(t, t.TempDir(), http.NotFoundHandler())
	status, _ := send(t, http.MethodGet, server.URL(), func(r *http.Request) { r.Header.Set("Padding", strings.Repeat("x", maxHeaderBytes+8<<10)) })
	if status != http.StatusRequestHeaderFieldsTooLarge {
		t.Errorf("got %d", status)
	}
}
