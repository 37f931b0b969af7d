package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/recoverykey"
)

// encrypt returns the file that holds a backup for the holder of a recovery key.
func encrypt(backup []byte, recipient string) ([]byte, error) {
	to, err := age.ParseX25519Recipient(recipient)
	if err != nil {
		return nil, fmt.Errorf("the recovery key's public half: %w", err)
	}
	file := bytes.NewBufferString(encryptedHeader)
	w, err := age.Encrypt(file, to)
	if err != nil {
		return nil, err
	}
	_, err = w.Write(backup)
	err = errors.Join(err, w.Close())
	return file.Bytes(), err
}

// decrypt opens what follows the header in the file at path. key may be nil.
func decrypt(encrypted []byte, key *recoverykey.Key, path string) (backup []byte, err error) {
	if key == nil {
		return nil, fault.Invalidf("%s is encrypted to the network's recovery key; give that with --recovery-file", path)
	}
	r, err := age.Decrypt(bytes.NewReader(encrypted), key.Identities()...)
	if _, other := errors.AsType[*age.NoIdentityMatchError](err); other {
		return nil, fault.Invalidf("%s is encrypted to another recovery key, or is damaged; give the network's latest key", path)
	}
	if err == nil {
		backup, err = io.ReadAll(r)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged or cut short (it cannot be decrypted); use another backup", path)
	}
	return backup, nil
}
