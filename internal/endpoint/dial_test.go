package endpoint

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint/certtest"
)

func TestDialRefusesBadArgumentsWithoutQuotingSecrets(t *testing.T) {
	pair := certtest.New(t, "a.example")
	for _, tc := range []struct{ url, token, ca, words string }{
		{"node.example:8443", "secret", "", "is https://"},
		{"https://node.example:secret", "secret", "", "is https://"},
		{"http://node.example:8080", "secret", "", "unencrypted"},
		{"https://node.example/debug/?token=secret", "secret", "", "--token-file"},
		{"https://me:secret@node.example", "secret", "", "--token-file"},
		{"https://node.example", "{\n\"token\": \"secret\"}", "", "one word"},
		{"https://node.example", "secret", pair.Key, "holds no certificate"},
	} {
		_, err := Dial(tc.url, tc.token, tc.ca)
		wantError(t, err, tc.words)
		if err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("a secret is in: %v", err)
		}
	}
}

func TestEachFailureToReachANodeNamesItsCure(t *testing.T) {
	reach, expired := overTLS(t), certtest.Expiring(t, time.Now().Add(-time.Hour), "127.0.0.1")
	s := start(t, Config{Reach: reach})
	old := start(t, Config{Reach: Reach{Addr: anyPort, TLSCert: expired.Cert, TLSKey: expired.Key}})
	redirect := httptest.NewServer(http.RedirectHandler(s.local.URL, http.StatusTemporaryRedirect))
	defer redirect.Close()
	stopped := start(t, Config{})
	check(t, stopped.Close())

	for _, tc := range []struct{ url, ca, words string }{
		{s.remote.URL, "", "give --ca"},
		{s.remote.URL, expired.Cert, "which is not in " + expired.Cert},
		{strings.Replace(s.remote.URL, "127.0.0.1", "localhost", 1), reach.TLSCert, "put a name that it lists in --url"},
		{old.remote.URL, expired.Cert, "this machine's clock"},
		{strings.Replace(s.remote.URL, "https", "http", 1), "", "expects TLS"},
		{strings.Replace(s.local.URL, "http", "https", 1), "", "does not speak TLS"},
		{stopped.local.URL, "", "refused the connection; check that the node runs"},
		{redirect.URL, "", "redirect"},
	} {
		c, err := Dial(tc.url, s.local.Token, tc.ca)
		check(t, err)
		wantError(t, c.GetJSON(t.Context(), "/", new(string)), tc.words)
	}

	// Past the limit on failed logins, the cure is still the same.
	s.remote.Token = "wrong"
	for range failureBurst + 1 {
		err := s.remote.GetJSON(t.Context(), "/", new(string))
		wantError(t, err, "hedgerow token add")
		if refusal, ok := errors.AsType[*StatusError](err); !ok || refusal.Status != http.StatusUnauthorized {
			t.Fatalf("got %#v", err)
		}
	}
}

func TestClientsReuseTheirConnections(t *testing.T) {
	secure, proxied := start(t, Config{Reach: overTLS(t), Handler: echoPeer}), start(t, Config{Reach: behindProxy, Handler: echoPeer})
	for _, c := range []*Client{secure.local, secure.remote, proxied.remote} {
		if first, second := getText(t, c, "/"), getText(t, c, "/"); first != second {
			t.Errorf("%s: came from %s, and then from %s", c.URL, first, second)
		}
	}
}

func TestARemoteClientKeepsAProxysPathAndSendsHeaders(t *testing.T) {
	s := start(t, Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.URL.Path+" "+r.Header.Get("Idempotency-Key"))
	})})
	c, err := Dial(s.URL()+"/feed/", s.local.Token, "")
	check(t, err)
	resp, err := c.Send(t.Context(), http.MethodPost, "/v1/x", nil, http.Header{"Idempotency-Key": {"k"}})
	check(t, err)
	defer resp.Body.Close()
	if got, _ := io.ReadAll(resp.Body); string(got) != "/feed/v1/x k" || c.LoginURL("/") != "" {
		t.Errorf("got %q, and the login URL %q", got, c.LoginURL("/"))
	}
}

func TestASilentStreamIsGivenUpButASlowReaderIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer far.Close()
		go func() {
			_, _ = far.Read(make([]byte, 4096))
			_, _ = io.WriteString(far, "HTTP/1.1 200 OK\r\n\r\n")
			for range 5 {
				time.Sleep(maxSilence / 3)
				_, _ = io.WriteString(far, ".")
			}
		}()
		c, err := Dial("http://localhost", "token", "")
		check(t, err)
		c.http.Transport.(*http.Transport).DialContext = func(context.Context, string, string) (net.Conn, error) { return near, nil }
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Hour)
		defer cancel()
		resp, err := c.Do(ctx, http.MethodGet, "/", nil)
		check(t, err)
		defer resp.Body.Close()

		time.Sleep(time.Hour)
		got, err := io.ReadAll(resp.Body)
		if string(got) != "....." || !errors.Is(err, ErrNotRunning) {
			t.Errorf("got %q, %v", got, err)
		}
		wantError(t, err, "nothing came for 45s")
	})
}
