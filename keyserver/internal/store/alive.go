package store

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
)

const (
	aliveHeader = "hedgerow key server last alive, version 1\n"
	// aliveLayout gives every time the same length, so that one can be written over another.
	aliveLayout = "2006-01-02T15:04:05.000Z\n"
)

// LastAlive returns when the primary was last known to be running in dir. It is zero if the folder does not say.
func LastAlive(dir string) time.Time {
	content, err := statefile.Read(filepath.Join(dir, AliveName))
	text, known := strings.CutPrefix(string(content), aliveHeader)
	if err != nil || !known {
		return time.Time{}
	}
	at, _ := time.Parse(aliveLayout, text) // It returns zero for a damaged file.
	return at
}

// NoteAlive sets what LastAlive returns. It is called every few seconds, so it writes in place and does not wait for
// the disk. A power cut may then leave an earlier time, which only makes the outage seem longer.
func NoteAlive(dir string, at time.Time) error {
	file, err := statefile.OpenFile(filepath.Join(dir, AliveName), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	n, err := file.WriteString(aliveHeader + at.UTC().Format(aliveLayout))
	if err == nil {
		err = file.Truncate(int64(n))
	}
	return errors.Join(err, file.Close())
}
