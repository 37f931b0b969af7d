package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/cluster"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/workload"
)

const maxAddBytes = 16 << 10

// An editor adds and kills the nodes of a live run, at a user's request.
type editor struct {
	// mu lets one edit happen at a time, and guards the fields below.
	mu sync.Mutex
	// live bounds the subscriptions of added nodes. Edits are refused while it is nil.
	live  context.Context
	added int
}

// A nodeInfo is what the answers about a node say. Only that of an addition has its filter.
type nodeInfo struct {
	Name   string `json:"name"`
	Peer   string `json:"peer"`
	Filter string `json:"filter,omitempty"`
}

// allowEdits lets users edit the network until stop is called, which must be
// after ctx has ended. stop waits for an edit in progress.
func (r *run) allowEdits(ctx context.Context) (stop func()) {
	set := func(live context.Context) {
		r.editor.mu.Lock()
		defer r.editor.mu.Unlock()
		r.editor.live = live
	}
	set(ctx)
	return func() { set(nil) }
}

// edit serves a request whose handler returns a status, and a body or an error.
func (r *run) edit(handle func(*http.Request) (status int, n nodeInfo, err error)) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		request.Body = http.MaxBytesReader(w, request.Body, maxAddBytes)
		r.editor.mu.Lock()
		defer r.editor.mu.Unlock()
		if r.editor.live == nil {
			endpoint.WriteError(w, http.StatusConflict, errors.New("nodes can be added and killed only once the network is ready, and not with --check"))
			return
		}
		status, n, err := handle(request)
		if err != nil {
			endpoint.WriteError(w, status, err)
			return
		}
		endpoint.WriteJSON(w, status, n)
	}
}

// listNodes answers with the nodes that can be killed. The guest and invited members are not among them.
func (r *run) listNodes(w http.ResponseWriter, _ *http.Request) {
	nodes := []nodeInfo{}
	for _, n := range r.cluster.Nodes() {
		nodes = append(nodes, nodeInfo{Name: n.Name, Peer: n.Peer})
	}
	endpoint.WriteJSON(w, http.StatusOK, nodes)
}

func (r *run) addNode(request *http.Request) (int, nodeInfo, error) {
	number := r.Nodes + r.editor.added + 1
	if number > maxNodes {
		return http.StatusConflict, nodeInfo{}, fmt.Errorf("the network has had %d nodes, which is the limit", maxNodes)
	}
	// A request that leaves the filter out gets one of the workload's. An empty one takes every event, as anywhere.
	wish := struct{ Name, Filter string }{Filter: r.workload.Members[(number-1)%r.Nodes].Filter.String()}
	decoder := json.NewDecoder(request.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&wish); err != nil && !errors.Is(err, io.EOF) {
		return http.StatusBadRequest, nodeInfo{}, fmt.Errorf(`the body is not like {"name": "...", "filter": "..."}: %w`, err)
	}
	if _, err := filter.Parse(r.workload.Type, wish.Filter); err != nil {
		return http.StatusBadRequest, nodeInfo{}, fmt.Errorf("bad filter: %w", err)
	}
	if slices.ContainsFunc(r.cluster.Nodes(), func(n cluster.Node) bool { return n.Name == wish.Name }) {
		return http.StatusBadRequest, nodeInfo{}, fmt.Errorf("there is a node %q already; kill it first, or choose another name", wish.Name)
	}
	r.editor.added++

	ctx, typ := r.editor.live, r.workload.Type.Name
	folder := fmt.Sprintf("node-%02d", number)
	n, err := r.cluster.AddIn(ctx, folder, cmp.Or(wish.Name, folder), keyserver.Grants{Subscribe: []string{typ}})
	if errors.Is(err, keyserver.ErrInvalid) {
		return http.StatusBadRequest, nodeInfo{}, err
	} else if err != nil {
		return http.StatusInternalServerError, nodeInfo{}, err
	}
	m := newMember(n, workload.Member{}, false, r.Log)
	m.filter = wish.Filter
	r.readers.Go(func() { m.read(ctx, typ) })
	if err := m.awaitReady(ctx); err != nil {
		_, killErr := r.cluster.Kill(n.Peer)
		return http.StatusUnprocessableEntity, nodeInfo{}, errors.Join(err, killErr)
	}
	return http.StatusCreated, nodeInfo{Name: n.Name, Peer: n.Peer, Filter: strings.TrimSpace(wish.Filter)}, nil
}

func (r *run) killNode(request *http.Request) (int, nodeInfo, error) {
	n, err := r.cluster.Kill(request.PathValue("peer"))
	switch {
	case errors.Is(err, cluster.ErrNoNode):
		return http.StatusNotFound, nodeInfo{}, err
	case err != nil:
		return http.StatusInternalServerError, nodeInfo{}, err
	}
	return http.StatusOK, nodeInfo{Name: n.Name, Peer: n.Peer}, nil
}
