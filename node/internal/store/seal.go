package store

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/node/internal/tpm"
)

// A store whose identity is sealed to a TPM has sealedKey in place of identityKey.
var sealedKey = []byte("sealed")

// A Sealing asks for the identity to be sealed to a TPM, unless it is zero.
type Sealing struct {
	// TPM is a device or socket. It defaults to where the identity was sealed.
	TPM string
	// PCRs is what tpm.ParseSelection reads. It defaults to those that the
	// identity is sealed to, and else to tpm.DefaultPCRs.
	PCRs string
}

// ErrNoTPM refuses to seal without being told where.
var ErrNoTPM = errors.New("name the TPM to seal to, such as --tpm /dev/tpmrm0")

// Sealed returns how the identity is sealed, or nil if it is not.
func (s *Store) Sealed() *tpm.Sealed { return s.sealed }

// seal seals an identity's seed to the TPM. It returns nil for the zero Sealing.
func (how Sealing) seal(seed []byte) (*tpm.Sealed, error) {
	if how == (Sealing{}) {
		return nil, nil
	}
	if how.TPM == "" {
		return nil, ErrNoTPM
	}
	pcrs, err := tpm.ParseSelection(cmp.Or(how.PCRs, tpm.DefaultPCRs))
	if err != nil {
		return nil, err
	}
	sealed, err := tpm.Seal(how.TPM, pcrs, seed)
	if err != nil {
		return nil, fmt.Errorf("cannot seal the identity: %w", err)
	}
	return sealed, nil
}

// putIdentity writes the seed only if it is not sealed.
func putIdentity(meta *bolt.Bucket, seed []byte, sealed *tpm.Sealed) error {
	if sealed == nil {
		return meta.Put(identityKey, seed)
	}
	record, err := json.Marshal(sealed)
	if err != nil {
		return err
	}
	return meta.Put(sealedKey, record)
}

func (s *Store) readIdentity(meta *bolt.Bucket, tpmPath string) (err error) {
	seed := meta.Get(identityKey)
	if record := meta.Get(sealedKey); record != nil {
		s.sealed = &tpm.Sealed{}
		if err := json.Unmarshal(record, s.sealed); err != nil {
			return s.damaged(err)
		}
		seed, err = s.sealed.Open(cmp.Or(tpmPath, s.sealed.Path))
		if err != nil {
			return fmt.Errorf("the identity in %s is sealed, and %w; %s", filepath.Dir(s.path), err, remedy(err))
		}
	}
	if len(seed) != ed25519.SeedSize {
		return s.damaged(errors.New("its identity is missing"))
	}
	s.key = ed25519.NewKeyFromSeed(seed)
	if s.aead, err = newAEAD(seed); err != nil {
		return err
	}
	s.records, err = newRecordSealer(seed)
	return err
}

func remedy(err error) string {
	const rejoin = "join in another folder with a new invite (hedgerow keyserver invite NAME --replace)"
	switch {
	case errors.Is(err, tpm.ErrAbsent):
		return "check that it is on and that this user may open it, or give its new place with --tpm"
	case errors.Is(err, tpm.ErrChanged):
		return `boot as before and run "hedgerow tpm seal --tpm-pcrs none" ahead of the change, or ` + rejoin
	}
	return "use the TPM that sealed it, or " + rejoin
}

// newAEAD returns the cipher of the saved keys and the audiences. Its key comes
// from the identity, so sealing that protects them too.
func newAEAD(seed []byte) (cipher.AEAD, error) {
	key, err := hkdf.Key(sha256.New, seed, nil, "hedgerow/1 node store", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Seal seals the identity to the PCRs' present values, in place of any earlier
// sealing. Nothing else may use the store meanwhile.
func (s *Store) Seal(how Sealing) error {
	if s.sealed != nil {
		how = Sealing{cmp.Or(how.TPM, s.sealed.Path), cmp.Or(how.PCRs, s.sealed.Selection().String())}
	}
	if how.TPM == "" {
		return ErrNoTPM
	}
	sealed, err := how.seal(s.key.Seed())
	if err != nil {
		return err
	}
	return s.rewrite(sealed)
}

// Unseal puts the identity back in the file. Nothing else may use the store meanwhile.
func (s *Store) Unseal() error { return s.rewrite(nil) }

// rewrite stores the identity in another form. It copies everything to a new file, because
// bbolt would leave the old form in its free pages. After a crash the folder has either the
// old file or the new one.
func (s *Store) rewrite(sealed *tpm.Sealed) error {
	path, err := filepath.EvalSymlinks(s.path)
	if err != nil {
		return err
	}
	temp := path + ".new"
	_ = os.Remove(temp)
	next, err := bolt.Open(temp, 0o600, &bolt.Options{OpenFile: statefile.OpenFile})
	if err != nil {
		return err
	}
	err = s.db.View(func(from *bolt.Tx) error {
		return next.Update(func(to *bolt.Tx) error {
			if err := copyAllButIdentity(to, from); err != nil {
				return err
			}
			return putIdentity(to.Bucket(metaBucket), s.key.Seed(), sealed)
		})
	})
	if err == nil {
		// Both files are locked, so no other node slips in.
		err = statefile.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
		return errors.Join(fmt.Errorf("rewrite %s: %w", s.path, err), next.Close())
	}
	last := s.db
	s.db, s.sealed = next, sealed
	return last.Close()
}

func copyAllButIdentity(to, from *bolt.Tx) error {
	return from.ForEach(func(name []byte, source *bolt.Bucket) error {
		if source == nil {
			return fmt.Errorf("%q is not a bucket", name)
		}
		bucket, err := to.CreateBucket(name)
		if err != nil {
			return err
		}
		if err := bucket.SetSequence(source.Sequence()); err != nil {
			return err
		}
		return source.ForEach(func(key, value []byte) error {
			if string(name) == string(metaBucket) && (string(key) == string(identityKey) || string(key) == string(sealedKey)) {
				return nil
			}
			return bucket.Put(key, value)
		})
	})
}
