package endpoint

import (
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint/certtest"
)

func TestBadSettingsAreExplained(t *testing.T) {
	good, other, dir := certtest.New(t, "a.example"), certtest.New(t, "b.example"), t.TempDir()
	key := read(t, good.Key)
	locked := write(t, filepath.Join(dir, "locked"), strings.ReplaceAll(key, "PRIVATE", "ENCRYPTED PRIVATE"))
	for words, reach := range map[string]Reach{
		"or --behind-proxy if":   {Addr: "192.0.2.1:8443"},
		"write host:port":        {Addr: "8443", BehindProxy: true},
		"needs both":             {TLSCert: good.Cert},
		"not both":               {TLSCert: good.Cert, TLSKey: good.Key, BehindProxy: true},
		"does not match":         {TLSCert: good.Cert, TLSKey: other.Key},
		"may have been switched": {TLSCert: good.Key, TLSKey: good.Cert},
		"missing.crt":            {TLSCert: filepath.Join(dir, "missing.crt"), TLSKey: good.Key},
		"not in PEM form":        {TLSCert: write(t, filepath.Join(dir, "empty"), ""), TLSKey: good.Key},
		"has a passphrase":       {TLSCert: good.Cert, TLSKey: locked},
		"not its content":        {TLSCert: good.Cert, TLSKey: key},
		"no wildcards":           {AllowOrigins: []string{"*"}},
	} {
		err := reach.Check()
		wantError(t, err, words)
		if err != nil && strings.Contains(err.Error(), strings.Split(key, "\n")[1]) {
			t.Errorf("%s: the error holds the key", words)
		}
	}
}

func TestAnEmptyHostMeansAllInterfacesOnlyWithTLSOrAProxy(t *testing.T) {
	pair := certtest.New(t, "localhost", "*.example.org", "node.example.org")
	plain, err := Reach{Addr: ":8443"}.plan(nil)
	check(t, err)
	if plain.local.String() != "127.0.0.1:8443" || plain.remote != nil {
		t.Errorf("without TLS: got %+v", plain)
	}
	secure, err := Reach{Addr: ":8443", TLSCert: pair.Cert, TLSKey: pair.Key}.plan(nil)
	check(t, err)
	if secure.local.String() != anyPort || secure.remote.String() != ":8443" || secure.remoteURL(8443) != "https://node.example.org:8443" {
		t.Errorf("with TLS: got %v, %v and %s", secure.local, secure.remote, secure.remoteURL(8443))
	}
}

func TestWhoIsLetInFromOtherMachines(t *testing.T) {
	for scheme, reach := range map[string]Reach{"https://": overTLS(t), "http://": behindProxy} {
		s := start(t, Config{Reach: reach, Public: []string{"/open"}})
		if !strings.HasPrefix(s.local.URL, "http://127.0.0.1:") || !strings.HasPrefix(s.remote.URL, scheme) || s.local.URL == s.remote.URL {
			t.Errorf("got %s and %s", s.local.URL, s.remote.URL)
		}
		s.expect(200, "POST /private", s.owner(), "Host: node.example.org")
		s.expect(200, "GET /metrics", bearer(s.scrape))
		s.expect(401, "GET /private", bearer(s.scrape))
		s.expect(401, "GET /metrics?token="+s.scrape)
		s.expect(401, "GET /metrics")
		s.expect(401, "GET /open")
		if got := s.expect(200, "GET /healthz", challengeHeader+": anything"); got.header.Get(proofHeader) != "" {
			t.Errorf("%s answered a challenge", scheme)
		}
	}
}

func TestAStrangerElsewhereLearnsOnlyTheHealth(t *testing.T) {
	var status atomic.Int32
	s := start(t, Config{Reach: overTLS(t), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		WriteJSON(w, max(200, int(status.Load())), "details")
	})})
	for _, want := range []int{200, 503} {
		status.Store(int32(want))
		if got := s.expect(want, "GET /healthz"); strings.Contains(got.body, "details") {
			t.Errorf("a stranger got %s", got.body)
		}
		if got := s.expect(want, "GET /healthz", s.owner()); got.body != `"details"` {
			t.Errorf("the owner got %s", got.body)
		}
	}
}

func TestTheCookieIsSecureWhereTheBrowserUsesTLS(t *testing.T) {
	for _, tc := range []struct {
		reach     Reach
		forwarded string
		want      bool
	}{{overTLS(t), "http", true}, {behindProxy, "https", true}, {behindProxy, "http", false}, {Reach{}, "https", false}} {
		s := start(t, Config{Reach: tc.reach})
		cookies := s.expect(200, "GET /debug/?token="+s.local.Token, "X-Forwarded-Proto: "+tc.forwarded).cookies
		if len(cookies) != 1 || cookies[0].Secure != tc.want {
			t.Fatalf("%+v: got %v", tc, cookies)
		}
		s.expect(200, "GET /debug/topology", "Cookie: "+cookies[0].Name+"="+cookies[0].Value)
	}
}

func TestTheLoginHookServesOtherTokens(t *testing.T) {
	var asked atomic.Int32
	s := start(t, Config{Login: func(secret string) (http.Handler, bool) {
		asked.Add(1)
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) }), secret == "app"
	}})
	s.expect(200, "GET /private", s.owner())
	s.expect(401, "GET /private", bearer(s.scrape))
	s.expect(401, "GET /private")
	s.expect(401, "POST /private?token=app")
	if asked.Load() != 0 {
		t.Errorf("the hook was asked %d times", asked.Load())
	}
	s.expect(202, "POST /private", bearer("app"))
	s.expect(401, "POST /private", bearer("other"))
	if got := s.expect(202, "GET /private?token=app"); len(got.cookies) > 0 {
		t.Errorf("got the cookie %v", got.cookies)
	}
}

func TestPortsAreKeptWhileTheyAreFree(t *testing.T) {
	log := new(logbook)
	cfg := Config{Dir: t.TempDir(), Reach: behindProxy, KeepPorts: true, Log: log.logger()}
	run := func() [2]string {
		s := start(t, cfg)
		check(t, s.Close())
		return [2]string{s.local.URL, s.remote.URL}
	}
	first := run()
	if again := run(); again != first {
		t.Errorf("moved from %v to %v", first, again)
	}
	path := filepath.Join(cfg.Dir, portsFile)
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, %v; want a private file", info, err)
	}

	squatter, err := new(net.ListenConfig).Listen(t.Context(), "tcp", strings.TrimPrefix(first[1], "http://"))
	check(t, err)
	moved := run()
	check(t, squatter.Close())
	if moved[0] != first[0] || moved[1] == first[1] || log.count("is taken") != 1 {
		t.Errorf("with one port taken, moved from %v to %v, with %d warnings", first, moved, log.count("is taken"))
	}
	if again := run(); again != moved {
		t.Errorf("moved from %v to %v", moved, again)
	}

	for _, damaged := range []string{`{"version":`, `{"version": 1, "local": 70000}`} {
		write(t, path, damaged)
		if afresh := run(); run() != afresh {
			t.Errorf("after %s, the ports were not kept again", damaged)
		}
	}
}

func TestAClientOfTheLastRunLearnsThatItHasStopped(t *testing.T) {
	cfg := Config{Dir: t.TempDir(), KeepPorts: true}
	old := start(t, cfg)
	check(t, old.Close())
	start(t, cfg)
	if err := old.local.GetJSON(t.Context(), "/private", new(string)); !errors.Is(err, ErrNotRunning) {
		t.Errorf("got %v, want ErrNotRunning", err)
	}
}
