package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

// A keyserverFolder runs `hedgerow keyserver` commands on itself.
type keyserverFolder string

func (dir keyserverFolder) execute(ctx context.Context, stdout, stderr io.Writer, args ...string) int {
	root := newRootCommand()
	root.SetArgs(append([]string{"keyserver", "--dir", string(dir)}, args...))
	root.SetOut(stdout)
	root.SetErr(stderr)
	return execute(ctx, root)
}

// expect checks a command's exit status and remarks, and returns its output.
func (dir keyserverFolder) expect(t *testing.T, status int, remark string, args ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	if got := dir.execute(t.Context(), &stdout, &stderr, args...); got != status || !strings.Contains(stderr.String(), remark) {
		t.Errorf("%q: got status %d and %q, want %d and %q", args, got, &stderr, status, remark)
	}
	return stdout.String()
}

func (dir keyserverFolder) writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(string(dir), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func initKeyserverFolder(t *testing.T) keyserverFolder {
	t.Helper()
	dir := keyserverFolder(t.TempDir())
	schema := dir.writeFile(t, "quakes.toml", `[types.quakes.attributes]
mag = { type = "number", min = -2, max = 10, step = 0.5 }
net = { type = "string" }`)
	dir.expect(t, 0, "created a network", "init", "--schema", schema)
	return dir
}

func TestKeyserverManagesMembersBeforeAndWhileRunning(t *testing.T) {
	dir := initKeyserverFolder(t)
	if got := dir.expect(t, 0, "", "members", "--json"); got != "[]\n" {
		t.Errorf("an empty network lists %q", got)
	}
	token := dir.expect(t, 0, "only on this machine", "invite", "alice", "--subscribe", `quakes: net in ("ak", "ci")`)
	if _, err := client.ParseInvite(token); err != nil || strings.Count(token, "\n") != 1 {
		t.Errorf("invite printed %q: %v", token, err)
	}

	ctx, stop := context.WithCancel(t.Context())
	remarks, stderr := io.Pipe()
	status := make(chan int, 1)
	go func() {
		defer stderr.Close()
		status <- dir.execute(ctx, io.Discard, stderr, "run")
	}()
	defer func() {
		stop()
		_, _ = io.Copy(io.Discard, remarks)
		if got := <-status; got != 0 {
			t.Errorf("run ended with status %d", got)
		}
	}()
	if line, _ := bufio.NewReader(remarks).ReadString('\n'); !strings.HasPrefix(line, "ready") {
		t.Fatalf("run said %q", line)
	}
	if _, err := endpoint.Connect(ctx, string(dir)); err != nil {
		t.Error(err)
	}

	dir.expect(t, 1, "already running", "run")
	dir.expect(t, 0, "", "grant", "alice", "--publish", "quakes")
	if table := dir.expect(t, 0, "", "members"); !strings.Contains(table, `1   subscribe quakes: net in ("ak", "ci")`) {
		t.Errorf("the table is\n%s", table)
	}
	var members []struct {
		Name, Status string
		Grants       []struct{ Action string }
	}
	err := json.Unmarshal([]byte(dir.expect(t, 0, "", "members", "--json")), &members)
	if err != nil || len(members) != 1 || members[0].Status != "invited" || len(members[0].Grants) != 2 {
		t.Errorf("got %+v, %v", members, err)
	}
}

func TestKeyserverListsRelays(t *testing.T) {
	dir := initKeyserverFolder(t)
	dir.expect(t, 0, "", "invite", "hub", "--relay")
	if table := dir.expect(t, 0, "", "members"); !strings.HasSuffix(table, "-   relay\n") {
		t.Errorf("the table is\n%s", table)
	}
	if list := dir.expect(t, 0, "", "members", "--json"); !strings.Contains(list, `"relay": true`) {
		t.Errorf("the list is\n%s", list)
	}
}

func TestKeyserverListsObservers(t *testing.T) {
	dir := initKeyserverFolder(t)
	dir.expect(t, 0, "", "invite", "ops", "--observer")
	if table := dir.expect(t, 0, "", "members"); !strings.HasSuffix(table, "-   observer\n") {
		t.Errorf("the table is\n%s", table)
	}
}

func TestKeyserverExitStatuses(t *testing.T) {
	dir := initKeyserverFolder(t)
	dir.expect(t, 2, "--schema FILE", "init")
	dir.expect(t, 2, "broken.toml: ", "init", "--schema", dir.writeFile(t, "broken.toml", "[types"))
	dir.expect(t, 1, "never overwritten", "init", "--schema", filepath.Join(string(dir), "quakes.toml"))
	dir.expect(t, 2, "NAME", "invite")
	dir.expect(t, 2, `did you mean "mag"`, "invite", "alice", "--subscribe", "quakes: magg >= 4.3")
	dir.expect(t, 2, "--expires", "invite", "alice", "--expires", "0")
	dir.expect(t, 2, "invite it first", "grant", "alice", "--publish", "quakes")
	dir.expect(t, 2, `"nowhere"`, "run", "--listen", "nowhere")
	dir.expect(t, 2, `did you mean "members"`, "membres")
	keyserverFolder(t.TempDir()).expect(t, 1, "keyserver init", "members")
}
