//go:build linux

package main

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint/certtest"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

// This file has what the tests of the programs in docs/examples share.

const examplesFolder = "../../docs/examples"

// needForExample finds the program that runs an example. CI installs it, so there its absence is a failure.
func needForExample(t *testing.T, program string) (path string) {
	t.Helper()
	return needProgram(t, program, "run an example")
}

// needProgram makes a test a slow one, and finds a program that it needs for some purpose.
func needProgram(t *testing.T, program, purpose string) (path string) {
	t.Helper()
	fixture.Slow(t, program+" to "+purpose)
	path, err := exec.LookPath(program)
	if err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal(err)
		}
		t.Skipf("there is no %s on PATH to %s", program, purpose)
	}
	return path
}

// startProgram runs a program other than hedgerow, with some variables added to the environment.
func (s sandbox) startProgram(path string, variables []string, args ...string) *process {
	s.t.Helper()
	return s.startWith(func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args, cmd.Env = path, append([]string{path}, args...), append(os.Environ(), variables...)
	})
}

func examplePath(name string) string { return must(filepath.Abs(filepath.Join(examplesFolder, name))) }

// An appNode is the member alice's node, which serves applications over TLS.
type appNode struct {
	*process
	s     sandbox
	pair  certtest.Pair
	url   string
	start func() *process
}

// newAppNode listens on a loopback address. A test that restarts the node gives one that no other test uses, so that none
// can take the port meanwhile.
func newAppNode(s sandbox, host string, flags ...string) *appNode {
	s.t.Helper()
	n := &appNode{s: s, pair: certtest.New(s.t, host)}
	alice := s.member("alice", fullGrants...)
	args := append([]string{"node", "--http", host + ":0", "--tls-cert", n.pair.Cert, "--tls-key", n.pair.Key}, flags...)
	n.start = func() *process { return alice(args...).says("ready: ") }
	n.process = n.start()
	n.url = s.endpointOf("alice").RemoteURL
	return n
}

func (n *appNode) kill()    { <-n.signal(os.Kill).exited }
func (n *appNode) restart() { n.process = n.start() }

// addReader makes a token that can only subscribe, and keeps it in app.token.
func (n *appNode) addReader(grant string) (secret string) {
	n.s.t.Helper()
	printed := n.s.start("token", "add", "app", "--dir", "alice", "--subscribe", grant).exits(exitDone).stdout.String()
	n.s.write("app.token", printed)
	return strings.TrimSpace(printed)
}

// variables point an example at a URL. They also name a proxy, which must not be told anything.
func (n *appNode) variables(url string) []string {
	proxy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { n.s.t.Error("the example used a proxy") }))
	n.s.t.Cleanup(proxy.Close)
	return []string{
		"HEDGEROW_URL=" + url, "HEDGEROW_TOKEN_FILE=app.token", "HEDGEROW_CA=" + n.pair.Cert,
		"http_proxy=" + proxy.URL, "https_proxy=" + proxy.URL, "no_proxy=", "NO_PROXY=",
	}
}

func (n *appNode) transport() http.RoundTripper {
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(must(os.ReadFile(n.pair.Cert)))
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authorities}, DisableKeepAlives: true}
}

// intercept returns a URL that leads to the node. Each POST to it goes to a function, which may pass it on by calling
// forward. The client has no answer until that function returns, so a test can act at an exact step of an example.
func (n *appNode) intercept(post func(forward func())) string {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(n.url)))
	proxy.Transport = n.transport()
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	return serveForExample(n.s.t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			proxy.ServeHTTP(w, r)
			return
		}
		answer := httptest.NewRecorder()
		post(func() { proxy.ServeHTTP(answer, r) })
		w.WriteHeader(answer.Code)
	})
}

func serveForExample(t *testing.T, handler http.HandlerFunc) (url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// standIn plays a node that sends some envelopes, for those that a real one is slow to produce. It notes the path of each POST.
func standIn(t *testing.T, envelopes ...string) (url string, posts *output) {
	posts = new(output)
	return serveForExample(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", "*")
		w.Header().Set("Access-Control-Allow-Headers", "Authorization")
		switch {
		case r.Method == http.MethodPost:
			_, _ = io.WriteString(posts, r.URL.Path+"\n")
		case r.Method == http.MethodOptions:
		case r.URL.Path == "/v1/schema":
			_, _ = io.WriteString(w, `{"types":{"quakes":{"attributes":{"net":{"field":"properties.network"}}}}}`)
		default:
			_, _ = io.WriteString(w, strings.Join(envelopes, "\n")+"\n")
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	}), posts
}

// publishAt publishes through the node that runs in a folder. With attrs in the query, the body is one payload.
func (s sandbox) publishAt(dir string, query url.Values, body string) {
	s.t.Helper()
	info := s.endpointOf(dir)
	target := info.URL + "/v1/publish/quakes?" + query.Encode()
	request := must(http.NewRequestWithContext(s.t.Context(), http.MethodPost, target, strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+info.Token)
	if status, answer := answerTo(s.t, http.DefaultTransport, request); status != http.StatusOK {
		s.t.Fatalf("publishing gave %d: %s", status, answer)
	}
}

func answerTo(t *testing.T, transport http.RoundTripper, request *http.Request) (status int, body string) {
	t.Helper()
	response, err := transport.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

// runsUntil waits for something that a process is to bring about.
func (p *process) runsUntil(what string, holds func() bool) {
	p.t.Helper()
	for !holds() {
		select {
		case <-p.exited:
			p.fail("ended before " + what)
		case <-time.After(20 * time.Millisecond):
		}
	}
}
