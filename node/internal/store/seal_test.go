package store

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture/swtpm"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/tpm"
)

// holds reports whether any file of a folder has these bytes anywhere.
func holds(t *testing.T, dir string, secret []byte) bool {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		check(t, err)
		if bytes.Contains(data, secret) {
			return true
		}
	}
	return false
}

func TestSealingLeavesNoKeyInTheFolder(t *testing.T) {
	chip, dir := swtpm.Start(t), t.TempDir()
	s := open(t, dir)
	seed, reading := s.Identity().Seed(), []byte("a reading key, of some length")
	keys := &wire.KeyResponse{Readers: []*wire.ReaderKeys{{Clauses: []*wire.ClauseKey{{D: reading}}}}}
	// Each of these frees a page that holds the seed.
	for epoch := range int64(5) {
		check(t, s.SaveMembership(&wire.Invite{}, &wire.Membership{EpochMs: epoch}))
	}
	check(t, s.SaveKeys(keys, "read"))
	check(t, s.SaveCursor("alerts", Cursor{Type: "quakes"}, HeldChanges{}))
	if !holds(t, dir, seed) {
		t.Fatal("the search finds no seed even before sealing")
	}
	if err := s.Seal(Sealing{TPM: filepath.Join(dir, "none")}); !errors.Is(err, tpm.ErrAbsent) || s.Sealed() != nil {
		t.Fatalf("without a TPM: %v", err)
	}
	check(t, s.Seal(Sealing{TPM: chip.Path}))
	if holds(t, dir, seed) || holds(t, dir, reading) {
		t.Error("a key is still in the folder")
	}
	if _, err := Open(dir, Sealing{}); !errors.Is(err, ErrInUse) {
		t.Errorf("the new file is not locked: %v", err)
	}
	check(t, s.Close())

	s = open(t, dir)
	saved, err := s.Keys("read")
	check(t, err)
	cursor, err := s.Cursor("alerts")
	check(t, err)
	if !bytes.Equal(s.Identity().Seed(), seed) || !proto.Equal(saved, keys) || cursor == nil || s.Sealed().Selection().String() != "0,7" {
		t.Errorf("after a restart: %v, %v, %v", saved, cursor, s.Sealed())
	}
	check(t, s.Unseal())
	check(t, s.Close())
	chip.Stop()
	s = open(t, dir)
	if !bytes.Equal(s.Identity().Seed(), seed) || s.Sealed() != nil {
		t.Error("unsealing lost the identity")
	}
}

func TestANewSealedIdentityIsNeverWritten(t *testing.T) {
	chip, dir := swtpm.Start(t), t.TempDir()
	if _, err := Open(dir, Sealing{TPM: filepath.Join(dir, "none")}); !errors.Is(err, tpm.ErrAbsent) {
		t.Fatalf("without a TPM: %v", err)
	}
	s, err := Open(dir, Sealing{TPM: chip.Path, PCRs: "7"})
	check(t, err)
	defer s.Close()
	if s.Sealed() == nil || holds(t, dir, s.Identity().Seed()) {
		t.Error("the identity is in the folder")
	}
}
