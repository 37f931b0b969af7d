package runner

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/page"
)

// publishInterval is a pace at which a person can follow a subscription.
const publishInterval = 100 * time.Millisecond

// serveHTTP answers in the run's own folder for the network as a whole.
func (r *run) serveHTTP(ctx context.Context) (*endpoint.Server, error) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		endpoint.WriteJSON(w, http.StatusOK, map[string]string{"status": "ok"})
	})
	mux.HandleFunc("GET /v1/schema", func(w http.ResponseWriter, _ *http.Request) {
		endpoint.WriteJSON(w, http.StatusOK, api.SchemaOf(r.schema))
	})
	mux.HandleFunc("GET /v1/status", r.serveStatus)
	mux.HandleFunc("GET /metrics", r.serveMetrics)
	watcher := newWatcher(ctx, r.cluster)
	mux.HandleFunc("GET /debug/topology", func(w http.ResponseWriter, request *http.Request) {
		topology := watcher.topology(request.Context())
		topology.Editable = !r.Check
		topology.ServeHTTP(w, request)
	})
	mux.HandleFunc("GET /v1/nodes", r.listNodes)
	mux.HandleFunc("POST /v1/nodes", r.edit(r.addNode))
	mux.HandleFunc("DELETE /v1/nodes/{peer}", r.edit(r.killNode))
	page.Register(mux)
	info := endpoint.Info{Peer: r.cluster.KeyServer.Peer, Addrs: r.cluster.KeyServer.Addrs}
	return endpoint.Serve(endpoint.Config{
		Dir: r.Dir, Reach: endpoint.Reach{Addr: r.HTTP}, Info: info, Handler: mux, Refuse: page.Refuse,
		Public: []string{"/v1/schema", "/v1/status", "/metrics", "/debug", page.Path},
	})
}

func (r *run) serveStatus(w http.ResponseWriter, request *http.Request) {
	status, err := r.cluster.KeyServer.Status(request.Context())
	if err != nil {
		endpoint.WriteError(w, http.StatusServiceUnavailable, fmt.Errorf("asking the key server: %w", err))
		return
	}
	status.Role, status.Routing = "testnet", string(r.Routing)
	endpoint.WriteJSON(w, http.StatusOK, status)
}

// serveMetrics passes on those of the key server, which speak of the whole network.
func (r *run) serveMetrics(w http.ResponseWriter, request *http.Request) {
	response, err := r.cluster.KeyServer.Do(request.Context(), http.MethodGet, "/metrics", nil)
	if err != nil {
		endpoint.WriteError(w, http.StatusServiceUnavailable, fmt.Errorf("asking the key server: %w", err))
		return
	}
	defer response.Body.Close()
	w.Header().Set("Content-Type", response.Header.Get("Content-Type"))
	w.WriteHeader(response.StatusCode)
	_, _ = io.Copy(w, response.Body) // The status has gone, so there is no way to report a failure.
}

// announce says that the network is ready and what to do with it. It writes
// once, so whoever has seen the first line can read the rest.
func (r *run) announce(server *endpoint.Server) {
	var text strings.Builder
	fmt.Fprintf(&text, "ready: %d nodes, %s routing, topology at %s\n", r.Nodes, r.Routing, server.URL()+page.Path)
	if !r.Check {
		fmt.Fprintf(&text, "\nLog in to that page, to add and kill nodes:\n  %s\n", server.LoginURL(page.Path))
		command := func(purpose string, args ...string) {
			fmt.Fprintf(&text, "\n%s:\n  %s\n", purpose, shellLine(append([]string{r.Executable}, args...)))
		}
		typ, guest := r.workload.Type.Name, r.cluster.GuestDir()
		filter, event := r.workload.Example()
		command("Subscribe, in another terminal", "sub", typ, filter, "--dir", guest)
		command("Publish", "pub", typ, "-m", printableJSON(event), "--dir", guest)
		command("See the trees", "topology", "--dir", r.Dir)
		command("List the members", "keyserver", "members", "--dir", r.cluster.KeyServerDir())
		fmt.Fprintf(&text, "\nPublishing %d events a second. Ctrl-C stops the network.\n", time.Second/publishInterval)
	}
	fmt.Fprint(r.Stderr, text.String())
}

var plainWord = regexp.MustCompile(`^[\w./-]+$`)

// shellLine quotes words for a POSIX shell.
func shellLine(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if !plainWord.MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		quoted[i] = word
	}
	return strings.Join(quoted, " ")
}

// printableJSON escapes what a terminal would obey instead of show. In compact
// JSON that can only be inside a string.
func printableJSON(compact []byte) string {
	var text strings.Builder
	for _, r := range string(compact) {
		if unicode.IsGraphic(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	return text.String()
}

// publishForever goes round the events until ctx ends. It outlives a failing
// publisher, since stopping one is a fair experiment.
func (r *run) publishForever(ctx context.Context) {
	ticker := time.NewTicker(publishInterval)
	defer ticker.Stop()
	failing := map[*member]bool{}
	for {
		for _, event := range r.workload.Events {
			publisher := r.members[event.Publisher]
			err := publisher.publish(ctx, r.workload.Type.Name, event.JSON, false)
			if err != nil && !failing[publisher] && ctx.Err() == nil {
				r.Log.Warn(err.Error())
			}
			failing[publisher] = err != nil
			select {
			case <-ticker.C:
			case <-ctx.Done():
				return
			}
		}
	}
}
