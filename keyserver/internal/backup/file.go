// Package backup writes a whole network to one file, and restores it from one.
package backup

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// A backup is the header, the master seed, the database, and the SHA-256 of those.
const (
	magic  = "hedgerow key server backup "
	header = magic + "1\n"
	// maxBytes is far above the size of a full audit log and any number of members.
	maxBytes = 1 << 30
)

// Write backs a folder up to path. It replaces an earlier backup there, but no other file.
func Write(folder *store.Folder, path string, now time.Time) error {
	if _, err := os.Lstat(path); err == nil && !isBackup(path) {
		return fault.Invalidf("%s exists and is not a backup; choose another name", path)
	}
	// The audit entry is written first, so that the backup itself says when it was taken.
	err := folder.DB.UpdateLocal(func(t store.Tx) error {
		// A damaged state must not take the place of the last good backup.
		if err := t.Verify(); err != nil {
			return err
		}
		return t.Audit(now, store.AuditEntry{Action: "backup", Detail: "begun, to " + path})
	})
	if err != nil {
		return err
	}
	content := bytes.NewBufferString(header)
	content.Write(folder.Seed[:])
	err = folder.DB.View(func(t store.Tx) error {
		_, err := t.WriteTo(content)
		return err
	})
	if err != nil {
		return err
	}
	sum := sha256.Sum256(content.Bytes())
	return statefile.Write(path, append(content.Bytes(), sum[:]...))
}

func isBackup(path string) bool {
	_, err := readBytes(path, len(magic))
	return err == nil
}

// readBytes returns up to limit bytes of a backup. It looks at the start first, so that a wrong file is not read whole.
func readBytes(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	start := make([]byte, len(magic))
	if _, err := io.ReadFull(file, start); err != nil || string(start) != magic {
		return nil, fmt.Errorf("%s is not a backup; give a file that `hedgerow keyserver backup` wrote", path)
	}
	return io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(start), file), int64(limit)))
}

// read returns the contents of a backup, once its checksum has been verified.
func read(path string) (seed store.MasterSeed, database []byte, err error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxBytes {
		return seed, nil, fmt.Errorf(
			"%s is over 1 GiB, which no backup is; give a file that `hedgerow keyserver backup` wrote", path)
	}
	data, err := readBytes(path, maxBytes)
	if err != nil {
		return seed, nil, err
	}
	end := len(data) - sha256.Size
	if end < len(header)+len(seed) || sha256.Sum256(data[:end]) != [sha256.Size]byte(data[end:]) {
		return seed, nil, fmt.Errorf("%s is damaged or cut short (its checksum fails); use another backup", path)
	}
	body, known := bytes.CutPrefix(data[:end], []byte(header))
	if !known {
		return seed, nil, fmt.Errorf("%s is a backup of another version; use the hedgerow that wrote it", path)
	}
	return store.MasterSeed(body), body[len(seed):], nil
}
