package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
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
func (r *run) edit(handle func(*http.Request) (status int, n cluster.Node, err error)) http.HandlerFunc {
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
		endpoint.WriteJSON(w, status, map[string]string{"name": n.Name, "peer": n.Peer})
	}
}

func (r *run) addNode(request *http.Request) (int, cluster.Node, error) {
	var wish struct{ Name, Filter string }
	decoder := json.NewDecoder(request.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&wish); err != nil && !errors.Is(err, io.EOF) {
		return http.StatusBadRequest, cluster.Node{}, fmt.Errorf(`the body is not like {"name": "...", "filter": "..."}: %w`, err)
	}
	if _, err := filter.Parse(r.workload.Type, wish.Filter); err != nil {
		return http.StatusBadRequest, cluster.Node{}, fmt.Errorf("bad filter: %w", err)
	}
	number := r.Nodes + r.editor.added + 1
	if number > maxNodes {
		return http.StatusConflict, cluster.Node{}, fmt.Errorf("the network has had %d nodes, which is the limit", maxNodes)
	}
	r.editor.added++

	ctx, typ := r.editor.live, r.workload.Type.Name
	folder := fmt.Sprintf("node-%02d", number)
	n, err := r.cluster.AddIn(ctx, folder, cmp.Or(wish.Name, folder), keyserver.Grants{Subscribe: []string{typ}})
	if errors.Is(err, keyserver.ErrInvalid) {
		return http.StatusBadRequest, n, err
	} else if err != nil {
		return http.StatusInternalServerError, n, err
	}
	m := newMember(n, workload.Member{}, false, r.Log)
	m.filter = cmp.Or(wish.Filter, r.workload.Members[(number-1)%r.Nodes].Filter.String())
	r.readers.Go(func() { m.read(ctx, typ) })
	if err := m.awaitReady(ctx); err != nil {
		_, killErr := r.cluster.Kill(n.Peer)
		return http.StatusUnprocessableEntity, n, errors.Join(err, killErr)
	}
	return http.StatusCreated, n, nil
}

func (r *run) killNode(request *http.Request) (int, cluster.Node, error) {
	n, err := r.cluster.Kill(request.PathValue("peer"))
	switch {
	case errors.Is(err, cluster.ErrNoNode):
		return http.StatusNotFound, n, err
	case err != nil:
		return http.StatusInternalServerError, n, err
	}
	return http.StatusOK, n, nil
}
