// Package backup writes a whole network to one file, and restores it from one.
package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// A backup is the header, the master seed, the heads, the database, and the SHA-256 of those. The heads are when the
// primary was last alive, in Unix milliseconds, and the length of the directory's archive, each in 8 bytes, and then
// that archive. Version 1 has no heads.
const (
	magic              = "hedgerow key server backup "
	header             = magic + "2\n"
	headerWithoutHeads = magic + "1\n"
	// maxBytes is far above the size of a full audit log and any number of members.
	maxBytes = 1 << 30
)

// contents are the parts of a backup.
type contents struct {
	seed store.MasterSeed
	heads
	database []byte
}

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
	// The heads are read before the database, in which a server records any loss before it changes them.
	h, err := readHeads(folder.Dir)
	if err != nil {
		return err
	}
	content := bytes.NewBufferString(header)
	content.Write(folder.Seed[:])
	content.Write(binary.BigEndian.AppendUint64(nil, uint64(h.alive.UnixMilli())))
	content.Write(binary.BigEndian.AppendUint64(nil, uint64(len(h.archive))))
	content.Write(h.archive)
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
func read(path string) (c contents, err error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxBytes {
		return c, fmt.Errorf(
			"%s is over 1 GiB, which no backup is; give a file that `hedgerow keyserver backup` wrote", path)
	}
	data, err := readBytes(path, maxBytes)
	if err != nil {
		return c, err
	}
	end := len(data) - sha256.Size
	if end < len(header)+len(c.seed) || sha256.Sum256(data[:end]) != [sha256.Size]byte(data[end:]) {
		return c, fmt.Errorf("%s is damaged or cut short (its checksum fails); use another backup", path)
	}
	body := data[len(header):end]
	c.seed, c.database = store.MasterSeed(body), body[len(c.seed):]
	switch string(data[:len(header)]) {
	case headerWithoutHeads:
		return c, nil
	case header:
		return c, c.cutHeads(path)
	}
	return c, fmt.Errorf("%s is a backup of another version; use the hedgerow that wrote it", path)
}

// cutHeads takes the heads from the front of what has been read as the database.
func (c *contents) cutHeads(path string) error {
	const numbersBytes = 16
	data := c.database
	if len(data) < numbersBytes || binary.BigEndian.Uint64(data[8:]) > uint64(len(data)-numbersBytes) {
		return fmt.Errorf("%s is damaged (its heads are cut short); use another backup", path)
	}
	end := numbersBytes + binary.BigEndian.Uint64(data[8:])
	c.alive = time.UnixMilli(int64(binary.BigEndian.Uint64(data)))
	c.archive, c.database = data[numbersBytes:end], data[end:]
	return nil
}
