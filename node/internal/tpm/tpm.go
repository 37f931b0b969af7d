// Package tpm seals a secret to one TPM 2.0 and to the values of its PCRs.
//
// Nothing is stored in the TPM. Its storage key is derived again for each use,
// and the sealed secret is a blob that the caller keeps.
package tpm

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
)

const (
	// socketTimeout bounds one whole use. The kernel times a device's commands.
	socketTimeout = 30 * time.Second
	nonceSize     = 16
)

// Why a secret stays sealed.
var (
	ErrAbsent  = errors.New("no TPM answers")
	ErrOther   = errors.New("it is another TPM, or has been cleared")
	ErrChanged = errors.New("the machine's configuration has changed")
)

// Sealed is a secret that only one TPM gives back. It is safe to store and show.
type Sealed struct {
	// Path is where the TPM was.
	Path string `json:"path"`
	// PCRs serve to explain a refusal. The TPM enforces its own copy, in Public.
	PCRs []PCR `json:"pcrs"`
	// Parent names the storage key, and so the TPM.
	Parent  []byte `json:"parent"`
	Public  []byte `json:"public"`
	Private []byte `json:"private"`
}

// Seal binds a secret of up to 128 bytes to the TPM at path, a device or a Unix
// socket, and to the present values of some PCRs.
func Seal(path string, pcrs Selection, secret []byte) (*Sealed, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	c, err := open(path)
	if err != nil {
		return nil, err
	}
	defer c.close()
	s := &Sealed{Path: path, Parent: c.parent.Name.Buffer}
	s.PCRs, err = c.read(pcrs)
	if err != nil {
		return nil, err
	}
	policy, err := policyOf(s.PCRs)
	if err != nil {
		return nil, err
	}
	made, err := tpm2.Create{
		ParentHandle: tpm2.AuthHandle{
			Handle: c.parent.Handle,
			Name:   c.parent.Name,
			Auth:   tpm2.HMAC(tpm2.TPMAlgSHA256, nonceSize, c.salt, tpm2.AESEncryption(128, tpm2.EncryptIn)),
		},
		InSensitive: tpm2.TPM2BSensitiveCreate{Sensitive: &tpm2.TPMSSensitiveCreate{
			Data: tpm2.NewTPMUSensitiveCreate(&tpm2.TPM2BSensitiveData{Buffer: secret}),
		}},
		InPublic: tpm2.New2B(tpm2.TPMTPublic{
			Type:    tpm2.TPMAlgKeyedHash,
			NameAlg: tpm2.TPMAlgSHA256,
			// Without UserWithAuth, the policy is the only way in.
			ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true, AdminWithPolicy: true, NoDA: true},
			AuthPolicy:       tpm2.TPM2BDigest{Buffer: policy},
		}),
	}.Execute(c)
	if err != nil {
		return nil, fmt.Errorf("the TPM at %s refuses to seal: %w", path, err)
	}
	s.Public, s.Private = made.OutPublic.Bytes(), made.OutPrivate.Buffer
	// The caller is about to delete the only other copy.
	if back, err := c.unseal(s); err != nil || !bytes.Equal(back, secret) {
		return nil, errors.Join(fmt.Errorf("the TPM at %s does not give back what it sealed", path), err)
	}
	return s, nil
}

// Open returns the secret, from the TPM at path.
func (s *Sealed) Open(path string) ([]byte, error) {
	c, err := open(path)
	if err != nil {
		return nil, err
	}
	defer c.close()
	// This comes first, since the storage key also keys the session's encryption.
	if !bytes.Equal(c.parent.Name.Buffer, s.Parent) {
		return nil, fmt.Errorf("the TPM at %s did not seal it: %w", path, ErrOther)
	}
	secret, err := c.unseal(s)
	if err == nil {
		return secret, nil
	}
	if now, readErr := c.read(s.Selection()); readErr != nil {
		err = readErr
	} else if changes := describeChanges(s.PCRs, now); changes != "" {
		return nil, fmt.Errorf("%w: %s", ErrChanged, changes)
	}
	return nil, fmt.Errorf("the TPM at %s refuses to unseal it: %w", path, err)
}

// A conn is a TPM with its storage key loaded.
type conn struct {
	transport.TPMCloser
	parent tpm2.NamedHandle
	// salt keeps the secret from those who listen on the TPM's bus.
	salt tpm2.AuthOption
}

func open(path string) (*conn, error) {
	t, err := dial(path)
	if err != nil {
		return nil, fmt.Errorf("%w at %s: %w", ErrAbsent, path, err)
	}
	made, err := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHOwner, InPublic: tpm2.New2B(tpm2.ECCSRKTemplate)}.Execute(t)
	if err != nil {
		_ = t.Close()
		if _, refused := errors.AsType[tpm2.TPMRC](err); refused {
			return nil, fmt.Errorf("the TPM at %s makes no storage key: %w; it must be started, with no owner password", path, err)
		}
		return nil, fmt.Errorf("%w at %s: %w", ErrAbsent, path, err)
	}
	c := &conn{TPMCloser: t, parent: tpm2.NamedHandle{Handle: made.ObjectHandle}}
	public, err := made.OutPublic.Contents()
	var name *tpm2.TPM2BName
	if err == nil {
		// The name is computed, so that it vouches for the key that salts.
		name, err = tpm2.ObjectName(public)
	}
	if err != nil {
		c.close()
		return nil, fmt.Errorf("the storage key of the TPM at %s: %w", path, err)
	}
	c.parent.Name, c.salt = *name, tpm2.Salted(made.ObjectHandle, *public)
	return c, nil
}

func dial(path string) (transport.TPMCloser, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, errors.Unwrap(err) // The caller names the path.
	case info.Mode()&os.ModeSocket != 0:
		socket, err := net.DialTimeout("unix", path, socketTimeout)
		if err != nil {
			return nil, err
		}
		_ = socket.SetDeadline(time.Now().Add(socketTimeout))
		return transport.FromReadWriteCloser(socket), nil
	case info.Mode()&os.ModeCharDevice != 0:
		device, err := os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			return nil, errors.Unwrap(err)
		}
		return transport.FromReadWriteCloser(device), nil
	}
	return nil, errors.New("it is neither a character device nor a socket")
}

// flush frees a slot, of which a TPM may have only three.
func (c *conn) flush(handle tpm2.TPMHandle) { _, _ = tpm2.FlushContext{FlushHandle: handle}.Execute(c) }

func (c *conn) close() {
	c.flush(c.parent.Handle)
	_ = c.Close()
}

func (c *conn) unseal(s *Sealed) ([]byte, error) {
	loaded, err := tpm2.Load{
		ParentHandle: c.parent,
		InPublic:     tpm2.BytesAs2B[tpm2.TPMTPublic](s.Public),
		InPrivate:    tpm2.TPM2BPrivate{Buffer: s.Private},
	}.Execute(c)
	if err != nil {
		return nil, err
	}
	defer c.flush(loaded.ObjectHandle)
	session, _, err := tpm2.PolicySession(c, tpm2.TPMAlgSHA256, nonceSize, c.salt, tpm2.AESEncryption(128, tpm2.EncryptOut))
	if err != nil {
		return nil, err
	}
	defer c.flush(session.Handle())
	if _, err := (tpm2.PolicyPCR{PolicySession: session.Handle(), Pcrs: s.Selection().list()}).Execute(c); err != nil {
		return nil, err
	}
	opened, err := tpm2.Unseal{ItemHandle: tpm2.AuthHandle{Handle: loaded.ObjectHandle, Name: loaded.Name, Auth: session}}.Execute(c)
	if err != nil {
		return nil, err
	}
	return opened.OutData.Buffer, nil
}
