package runner_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/testnet/runner"
)

// whileReady calls use once a network of one node is ready, and then stops it.
func whileReady(t *testing.T, check bool, use func(*api.Client)) {
	t.Parallel()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	config := smallCheck(t, 1, "")
	config.Dir, config.Check = t.TempDir(), check
	config.Stderr = onWrite(func() {
		defer stop()
		client, err := api.Connect(ctx, config.Dir)
		if err != nil {
			t.Error(err)
			return
		}
		use(client)
	})
	if err := runner.Run(ctx, config); err != nil && !check {
		t.Error(err)
	}
}

// ask checks the status of a request, and returns the peer in the answer.
func ask(t *testing.T, client *endpoint.Client, method, path, body string, want int) string {
	t.Helper()
	response, err := client.Do(t.Context(), method, path, strings.NewReader(body))
	if err != nil {
		t.Error(err)
		return ""
	}
	defer response.Body.Close()
	var answer struct{ Peer, Error string }
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || response.StatusCode != want {
		t.Errorf("%s %s %.40s: status %d, want %d: %s %v", method, path, body, response.StatusCode, want, answer.Error, err)
	}
	return answer.Peer
}

func TestAddingAndKillingNeedTheToken(t *testing.T) {
	whileReady(t, false, func(owner *api.Client) {
		stranger := &endpoint.Client{Info: endpoint.Info{URL: owner.URL}}
		shows := func(peer string) bool {
			topology, err := (&api.Client{Client: stranger}).Topology(t.Context())
			text, _ := json.Marshal(topology)
			return err == nil && strings.Contains(string(text), peer)
		}
		ask(t, stranger, http.MethodPost, "/v1/nodes?token="+owner.Token, "", http.StatusUnauthorized)
		peer := ask(t, owner.Client, http.MethodPost, "/v1/nodes", "", http.StatusCreated)
		ask(t, stranger, http.MethodDelete, "/v1/nodes/"+peer, "", http.StatusUnauthorized)
		if !shows(peer) {
			t.Error("the added node is not in the topology")
		}
		ask(t, owner.Client, http.MethodDelete, "/v1/nodes/"+peer, "", http.StatusOK)
		if shows(peer) {
			t.Error("the killed node is still in the topology")
		}
		ask(t, owner.Client, http.MethodDelete, "/v1/nodes/"+peer, "", http.StatusNotFound)
	})
}

func TestMetricsNeedNoToken(t *testing.T) {
	whileReady(t, false, func(owner *api.Client) {
		stranger := &endpoint.Client{Info: endpoint.Info{URL: owner.URL}}
		response, err := stranger.Do(t.Context(), http.MethodGet, "/metrics", nil)
		if err != nil {
			t.Error(err)
			return
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != http.StatusOK || !strings.Contains(string(text), "\nhedgerow_members ") {
			t.Errorf("status %d, error %v: %.200s", response.StatusCode, err, text)
		}
	})
}

func TestBadAdditionsAreRefused(t *testing.T) {
	whileReady(t, false, func(client *api.Client) {
		for body, want := range map[string]int{
			`{"filtre": ""}`:                              http.StatusBadRequest,
			`{"filter": "celsius >"}`:                     http.StatusBadRequest,
			`{"name": "node-01"}`:                         http.StatusBadRequest,
			`{"name": "a\nb"}`:                            http.StatusBadRequest,
			`{"filter": "celsius > 30 and celsius < 10"}`: http.StatusUnprocessableEntity,
		} {
			ask(t, client.Client, http.MethodPost, "/v1/nodes", body, want)
		}
	})
}

func TestTheNameOfARefusedOrKilledNodeCanBeAddedAgain(t *testing.T) {
	whileReady(t, false, func(client *api.Client) {
		add := func(filter string, want int) string {
			return ask(t, client.Client, http.MethodPost, "/v1/nodes", `{"name": "alice", "filter": "`+filter+`"}`, want)
		}
		add("celsius > 30 and celsius < 10", http.StatusUnprocessableEntity)
		ask(t, client.Client, http.MethodDelete, "/v1/nodes/"+add("celsius > 30", http.StatusCreated), "", http.StatusOK)
		add("", http.StatusCreated)
		// A name is taken while its node runs, and the guest's always.
		add("", http.StatusBadRequest)
		ask(t, client.Client, http.MethodPost, "/v1/nodes", `{"name": "guest"}`, http.StatusBadRequest)

		topology, err := client.Topology(t.Context())
		var text strings.Builder
		if err := errors.Join(err, topology.WriteText(&text)); err != nil || !strings.Contains(text.String(), "alice: any ") {
			t.Errorf("an empty filter should take every event: %v\n%s", err, &text)
		}
	})
}

func TestACheckCannotBeEdited(t *testing.T) {
	whileReady(t, true, func(client *api.Client) {
		ask(t, client.Client, http.MethodPost, "/v1/nodes", "", http.StatusConflict)
	})
}
