package journal

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
)

// A checkpoint's file has a checksum, checkpointVersion and the content. Each type has its own, so that a node that
// does not ask for it never reads it.
const (
	checkpointSuffix   = ".checkpoint"
	checkpointVersion  = 1
	maxCheckpointBytes = 64 << 20
)

// checkpointPath goes by a hash, since a file system may not tell all names of types apart.
func (j *Journal) checkpointPath(typ string) string {
	hash := sha256.Sum256([]byte(typ))
	return filepath.Join(j.config.Dir, fmt.Sprintf("%x%s", hash[:16], checkpointSuffix))
}

// isCheckpointDraft reports whether a file is what statefile.Write leaves after a crash.
func isCheckpointDraft(name string) bool { return strings.Contains(name, checkpointSuffix+".") }

// Checkpoint returns what SaveCheckpoint last saved for a type. It returns nil if that cannot be read, or if a segment
// of the type has been lost since.
func (j *Journal) Checkpoint(typ string) []byte {
	j.writing.Lock()
	defer j.writing.Unlock()
	record, err := statefile.Read(j.checkpointPath(typ))
	if j.incomplete[typ] || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var value []byte
	if err == nil {
		value, err = checked([]byte(typ), record)
	}
	content, readable := bytes.CutPrefix(value, []byte{checkpointVersion})
	if !readable {
		j.config.Log.Warn("cannot read what this relay has fetched, so it fetches again",
			"file", j.checkpointPath(typ), "error", cmp.Or(err, errFormat))
		return nil
	}
	return content
}

// SaveCheckpoint returns once a relay's note of what it has fetched of a type is on the disk. If a segment of the type
// has been lost since Open, the note is no longer true, and is ignored.
func (j *Journal) SaveCheckpoint(typ string, content []byte) error {
	j.writing.Lock()
	defer j.writing.Unlock()
	if j.incomplete[typ] {
		return nil
	}
	if len(content) > maxCheckpointBytes {
		return fmt.Errorf("the checkpoint of %s has %d bytes, limit %d", typ, len(content), maxCheckpointBytes)
	}
	// The ledger must know of every segment that the note relies on, or the loss of one would go unnoticed.
	if !j.ledger.sound || slices.ContainsFunc(j.segments, func(s *segment) bool { return !s.saved }) {
		if err := j.saveLedger(); err != nil {
			return j.writeError(err)
		}
	}
	record := slices.Concat(make([]byte, crc32.Size), []byte{checkpointVersion}, content)
	binary.BigEndian.PutUint32(record, checksum([]byte(typ), record[crc32.Size:]))
	if err := statefile.Write(j.checkpointPath(typ), record); err != nil {
		return j.writeError(err)
	}
	return nil
}

// dropCheckpoint is called when a segment of a type is lost.
func (j *Journal) dropCheckpoint(typ string) {
	j.incomplete[typ] = true
	j.deleteCheckpoint(j.checkpointPath(typ))
}

func (j *Journal) deleteCheckpoint(path string) {
	err := os.Remove(path)
	if err == nil {
		err = statefile.SyncDir(j.config.Dir)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		j.config.Log.Warn("cannot delete an outdated note of what this relay has fetched; delete it by hand", "error", err)
	}
}
