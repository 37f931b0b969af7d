// Package backup writes a whole network to one file, and restores it from one.
package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/recoverykey"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// A backup is the header, its parts, the database, and the SHA-256 of those. The parts are the master seeds, when the
// primary was last alive in Unix milliseconds, the directory's archive and the address book, each behind its length in
// 8 bytes. In a network with a recovery key, the file is encryptedHeader and then all that, encrypted by age.
//
// In place of the parts, version 1 has one seed. Version 2 has that, the time in 8 bytes, and the archive as a part.
const (
	magic           = "hedgerow key server backup "
	header          = magic + "3\n"
	encryptedHeader = magic + "3, encrypted\n"
	// maxBytes is far above the size of a full audit log and any number of members.
	maxBytes = 1 << 30
)

// contents are the parts of a backup.
type contents struct {
	seeds []store.MasterSeed
	heads
	contacts []byte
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
		entry := store.AuditEntry{Time: now.UTC(), Actor: store.LocalActor(), Action: "backup", Detail: "begun, to " + path}
		if folder.Replica != nil {
			return t.AuditIssue(entry) // Its log of changes is a copy of the primary's.
		}
		return t.Audit(now, entry)
	})
	if err != nil {
		return err
	}
	// The heads are read before the database, in which a server records any loss before it changes them.
	var c contents
	if c.heads, err = readHeads(folder.Dir); err != nil {
		return err
	}
	// After a theft the network comes back on another machine, which must tell the members where it is.
	if c.contacts, err = os.ReadFile(filepath.Join(folder.Dir, store.ContactsName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var recoveryKey *wire.RecoveryKey
	data, err := store.Read(folder.DB, func(t store.Tx) ([]byte, error) {
		settings, err := t.Settings()
		if err != nil {
			return nil, err
		}
		keys, err := t.MasterKeys(settings)
		if err != nil {
			return nil, err
		}
		c.seeds, recoveryKey = keys.Seeds(), settings.RecoveryKey()
		return c.encode(t)
	})
	if err == nil && recoveryKey != nil {
		data, err = encrypt(data, recoveryKey.GetRecipient())
	}
	if err != nil {
		return err
	}
	return statefile.Write(path, data)
}

func (c contents) encode(database io.WriterTo) ([]byte, error) {
	var seeds []byte
	for _, seed := range c.seeds {
		seeds = append(seeds, seed[:]...)
	}
	content := bytes.NewBufferString(header)
	for _, part := range [][]byte{seeds, binary.BigEndian.AppendUint64(nil, uint64(c.alive.UnixMilli())), c.archive, c.contacts} {
		content.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		content.Write(part)
	}
	_, err := database.WriteTo(content)
	sum := sha256.Sum256(content.Bytes())
	return append(content.Bytes(), sum[:]...), err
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

// read returns the contents of a backup, once its checksum has been verified. key may be nil.
func read(path string, key *recoverykey.Key) (c contents, err error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxBytes {
		return c, fmt.Errorf(
			"%s is over 1 GiB, which no backup is; give a file that `hedgerow keyserver backup` wrote", path)
	}
	data, err := readBytes(path, maxBytes)
	if encrypted, ok := bytes.CutPrefix(data, []byte(encryptedHeader)); ok && err == nil {
		data, err = decrypt(encrypted, key, path)
	}
	if err != nil {
		return c, err
	}
	end := len(data) - sha256.Size
	if end < len(header) || sha256.Sum256(data[:end]) != [sha256.Size]byte(data[end:]) {
		return c, fmt.Errorf("%s is damaged or cut short (its checksum fails); use another backup", path)
	}
	const seedBytes, numberBytes = 32, 8
	r := &partReader{rest: data[len(header):end]}
	var seeds, alive []byte
	switch string(data[:len(header)]) {
	case magic + "1\n":
		seeds = r.take(seedBytes)
	case magic + "2\n":
		seeds, alive, c.archive = r.take(seedBytes), r.take(numberBytes), r.part()
	case header:
		seeds, alive, c.archive, c.contacts = r.part(), r.part(), r.part(), r.part()
	default:
		return c, fmt.Errorf("%s is a backup of another version; use the hedgerow that wrote it", path)
	}
	var whole bool
	if c.seeds, whole = store.SeedsFrom(slices.Collect(slices.Chunk(seeds, seedBytes))); r.short || !whole {
		return c, fmt.Errorf("%s is damaged (its keys or heads are cut short); use another backup", path)
	}
	if len(alive) == numberBytes {
		c.alive = time.UnixMilli(int64(binary.BigEndian.Uint64(alive)))
	}
	c.database = r.rest
	return c, nil
}

// A partReader takes the parts from the front of a backup. Once one is cut short, it returns nil for all.
type partReader struct {
	rest  []byte
	short bool
}

func (r *partReader) take(size uint64) (part []byte) {
	if r.short = r.short || size > uint64(len(r.rest)); !r.short {
		part, r.rest = r.rest[:size], r.rest[size:]
	}
	return part
}

// part takes one that is behind its length.
func (r *partReader) part() []byte {
	if length := r.take(8); length != nil {
		return r.take(binary.BigEndian.Uint64(length))
	}
	return nil
}
