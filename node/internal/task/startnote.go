package task

import (
	"encoding/json"
	"os"
	"path/filepath"
	"sync"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
)

// A node that is starting has locked its folder but serves no HTTP yet, so the doctor
// cannot ask it what it waits for. It leaves a note in the folder instead. The note
// means nothing unless the folder is locked.
const (
	startNoteName    = "starting.json"
	startNoteVersion = 1
)

type startNote struct {
	Version int    `json:"version"`
	Waiting string `json:"waiting"`
}

// WaitToStart is StartWait for a node that is starting in dir. The caller must call end.
func (g *Group) WaitToStart(dir string) (w *Wait, end func()) {
	path := filepath.Join(dir, startNoteName)
	var mu sync.Mutex
	over := false
	_ = os.Remove(path) // A killed node may have left one.
	w = g.StartWait(func(what string) {
		mu.Lock()
		defer mu.Unlock()
		if data, err := json.Marshal(startNote{startNoteVersion, what}); err == nil && !over {
			_ = statefile.Write(path, data) // The log says it too.
		}
		g.logWait(what)
	})
	return w, func() {
		w.End()
		mu.Lock()
		defer mu.Unlock()
		over = true
		_ = os.Remove(path)
	}
}

// ReadStartNote returns what the holder of a folder waits for, or nothing.
func ReadStartNote(dir string) string {
	var note startNote
	data, err := os.ReadFile(filepath.Join(dir, startNoteName))
	if err != nil || json.Unmarshal(data, &note) != nil || note.Version != startNoteVersion {
		return ""
	}
	return note.Waiting
}
