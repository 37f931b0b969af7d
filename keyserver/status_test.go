package keyserver

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

func TestAProgramLearnsAllThatHTTPTells(t *testing.T) {
	f := newFixture(t).run(Config{})
	f.member("alice", Grants{})
	f.invite("bob", Grants{})
	if status := f.server.Status(); status.Role != "keyserver" || status.Members != 1 || status.Epoch != f.slot() {
		t.Errorf("wrong status %+v", status)
	}
	if got := f.server.Schema(); got != testSchema {
		t.Errorf("wrong schema %q", got)
	}
	scrape := httptest.NewRecorder()
	f.server.Metrics().ServeHTTP(scrape, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	for _, line := range []string{
		"hedgerow_members 1", "hedgerow_healthy 1", `hedgerow_key_requests_total{kind="membership",outcome="ok"} 1`,
	} {
		if !strings.Contains(scrape.Body.String(), line+"\n") {
			t.Errorf("the metrics lack %q", line)
		}
	}

	check(t, f.server.Health())
	check(t, os.Remove(filepath.Join(f.dir, store.DatabaseName)))
	if err := f.server.Health(); err == nil || strings.Contains(err.Error(), f.dir) {
		t.Errorf("without its state its health is %v, want an error that names no file", err)
	}
	wantError(t, f.server.Err(), nil, f.dir)
}
