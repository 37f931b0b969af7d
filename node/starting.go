package node

import (
	"encoding/json"
	"os"
	"path/filepath"
	"sync"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
)

// A node that is starting holds its folder and serves no HTTP yet, so it leaves
// word of what it waits for. The note means nothing unless the folder is held.
const (
	startNoteName    = "starting.json"
	startNoteVersion = 1
)

type startNote struct {
	Version int    `json:"version"`
	Waiting string `json:"waiting"`
}

// waitToStart is startWait for a node that holds its folder and cannot be asked.
func (n *Node) waitToStart() (w *wait, end func()) {
	path := filepath.Join(n.dir, startNoteName)
	var mu sync.Mutex
	over := false
	_ = os.Remove(path) // A killed node may have left one.
	w = n.startWait(func(what string) {
		mu.Lock()
		defer mu.Unlock()
		if data, err := json.Marshal(startNote{startNoteVersion, what}); err == nil && !over {
			_ = statefile.Write(path, data) // The log says it too.
		}
		n.log.Info("waiting for " + what)
	})
	return w, func() {
		w.end()
		mu.Lock()
		defer mu.Unlock()
		over = true
		_ = os.Remove(path)
	}
}

// readStartNote returns what the holder of a folder waits for, or nothing.
func readStartNote(dir string) string {
	var note startNote
	data, err := os.ReadFile(filepath.Join(dir, startNoteName))
	if err != nil || json.Unmarshal(data, &note) != nil || note.Version != startNoteVersion {
		return ""
	}
	return note.Waiting
}
