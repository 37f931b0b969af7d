package runner_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet/runner"
)

const readings = `
[types.readings.attributes]
celsius = { type = "number", min = -40, max = 120, step = 10 }
room    = { type = "string" }
`

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

// smallCheck publishes four rows, two of them equal.
func smallCheck(t *testing.T, nodes int, moreRows string) runner.Config {
	dir := t.TempDir()
	return runner.Config{
		Nodes:      nodes,
		Check:      true,
		SchemaFile: writeFile(t, filepath.Join(dir, "schema.toml"), readings),
		EventsFile: writeFile(t, filepath.Join(dir, "events.csv"), "celsius,room\n35,hall\n35,hall\n-3.50,\n20,attic\n"+moreRows),
		Log:        slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
}

func runCheck(t *testing.T, config runner.Config) (report map[string]float64, err error) {
	t.Helper()
	var stdout bytes.Buffer
	config.JSON, config.Stdout = true, &stdout
	err = runner.Run(t.Context(), config)
	if json.Unmarshal(stdout.Bytes(), &report) != nil {
		t.Fatalf("the report is %q, and the error %v", &stdout, err)
	}
	return report, err
}

func TestCheckPassesInEveryMode(t *testing.T) {
	for _, routing := range []node.Routing{node.Multicredential, node.Flood, node.Aggregate} {
		t.Run(string(routing), func(t *testing.T) {
			t.Parallel()
			config := smallCheck(t, 8, "")
			config.Routing = routing
			got, err := runCheck(t, config)
			if err != nil || len(got) != 13 || got["nodes"] != 8 || got["published"] != 4 ||
				got["expected"] < 8 || got["delivered"] != got["expected"] || got["max_depth"] < 2 {
				t.Errorf("got %v and error %v", got, err)
			}
		})
	}
}

func TestBadRecordIsNamedAndTheRestGoOut(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	config := smallCheck(t, 1, "warm,hall\n")
	config.Log = slog.New(slog.NewTextHandler(&log, nil))
	got, err := runCheck(t, config)
	if err == nil || got["published"] != 4 || got["missing"] != 0 || !strings.Contains(log.String(), "events.csv: line 6") {
		t.Errorf("got %v and error %v, with the log:\n%s", got, err, &log)
	}
}

func TestBadConfigStartsNothing(t *testing.T) {
	for want, spoil := range map[string]func(*runner.Config){
		"--nodes 0":           func(c *runner.Config) { c.Nodes = 0 },
		`mode "flod"`:         func(c *runner.Config) { c.Routing = "flod" },
		"loss rate of 1":      func(c *runner.Config) { c.Loss = 1 },
		"burst of 0.5":        func(c *runner.Config) { c.Loss, c.Burst = 0.1, 0.5 },
		"--gossip":            func(c *runner.Config) { c.Gossip = "shout" },
		"--churn 2":           func(c *runner.Config) { c.Churn = 2 },
		"at least 2 nodes":    func(c *runner.Config) { c.Partition = time.Second },
		"does not fit":        func(c *runner.Config) { c.Nodes, c.Partition, c.Duration = 2, time.Minute, time.Second },
		"needs --schema":      func(c *runner.Config) { c.SchemaFile = "" },
		"add --check":         func(c *runner.Config) { c.Check, c.JSON = false, true },
		"events.csv: line 1":  func(c *runner.Config) { c.SchemaFile = c.EventsFile },
		"reading the events:": func(c *runner.Config) { c.EventsFile += ".absent" },
		`"readings"`:          func(c *runner.Config) { c.Type = "reading" },
	} {
		config := smallCheck(t, 1, "")
		config.Dir = filepath.Join(t.TempDir(), "net")
		spoil(&config)
		err := runner.Run(t.Context(), config)
		if _, ok := errors.AsType[*runner.ConfigError](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a ConfigError with %q", err, want)
		}
		if _, err := os.Stat(config.Dir); err == nil {
			t.Errorf("%s: the folder was made", want)
		}
	}
}

func TestSecondRunReplacesOnlyItsOwnFiles(t *testing.T) {
	t.Parallel()
	config := smallCheck(t, 2, "")
	config.Dir = t.TempDir()
	theirs := []string{writeFile(t, filepath.Join(config.Dir, "schema.toml"), "mine")}
	if err := runner.Run(t.Context(), config); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"guest/notes.txt", "keyserver/backup", "nodes/node-01/log/notes.txt", "nodes/other/endpoint.json"} {
		theirs = append(theirs, writeFile(t, filepath.Join(config.Dir, name), "mine"))
	}
	config.Nodes = 1
	if err := runner.Run(t.Context(), config); err != nil {
		t.Fatal(err)
	}
	for _, path := range theirs {
		if content, err := os.ReadFile(path); string(content) != "mine" {
			t.Errorf("%s holds %q: %v", path, content, err)
		}
	}
	if left, _ := os.ReadDir(filepath.Join(config.Dir, "nodes", "node-02")); left != nil {
		t.Errorf("a node of the first run left %v; add its files to cluster.stateFiles", left)
	}
}

func TestRunRefusesAnotherNetworksFolder(t *testing.T) {
	config := smallCheck(t, 1, "")
	config.Dir = t.TempDir()
	key := writeFile(t, filepath.Join(config.Dir, "keyserver", "master.key"), "precious")
	// The first refusal must not leave the folder marked as a test network's.
	for range 2 {
		if err := runner.Run(t.Context(), config); err == nil || !strings.Contains(err.Error(), "not made by a test network") {
			t.Errorf("got %v", err)
		}
	}
	if content, err := os.ReadFile(key); string(content) != "precious" {
		t.Errorf("the key is now %q: %v", content, err)
	}
}

// onWrite calls a function when a run announces that it is ready.
type onWrite func()

func (f onWrite) Write(p []byte) (int, error) {
	f()
	return io.Discard.Write(p)
}

func TestStoppingFailsOnlyACheck(t *testing.T) {
	t.Parallel()
	for _, check := range []bool{false, true} {
		ctx, stop := context.WithCancel(t.Context())
		config := smallCheck(t, 1, "")
		config.Dir, config.Check = t.TempDir(), check
		second := config
		config.Stderr = onWrite(func() {
			if err := runner.Run(ctx, second); err == nil || !strings.Contains(err.Error(), "already running") {
				t.Errorf("a second network in the same folder: %v", err)
			}
			stop()
		})
		if err := runner.Run(ctx, config); (err != nil) != check {
			t.Errorf("with check = %v: %v", check, err)
		}
		stop()
	}
}
