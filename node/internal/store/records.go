package store

import (
	"bytes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/crypto/chacha20poly1305"
)

// recordVersion is the first byte of each sealed record.
const recordVersion = 1

// A recordSealer encrypts records that hold events, or say something about them. A record is its version, a header of a
// fixed size that can be read without the key, a nonce, and its content as sealed JSON.
//
// A busy node seals more of them than is safe with AES-GCM's random nonces, so the cipher is XChaCha20-Poly1305.
type recordSealer struct{ aead cipher.AEAD }

// newRecordSealer derives its key from the identity, so sealing that to a TPM protects the records too.
func newRecordSealer(seed []byte) (recordSealer, error) {
	key, err := hkdf.Key(sha256.New, seed, nil, "hedgerow/1 node records", chacha20poly1305.KeySize)
	if err != nil {
		return recordSealer{}, err
	}
	aead, err := chacha20poly1305.NewX(key)
	return recordSealer{aead}, err
}

// sealRecord binds a record to the key under which it is stored.
func sealRecord[T any](s recordSealer, key, header []byte, content T) ([]byte, error) {
	plain, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	nonce := make([]byte, s.aead.NonceSize())
	rand.Read(nonce)
	return s.aead.Seal(slices.Concat([]byte{recordVersion}, header, nonce), nonce, plain, slices.Concat(key, header)), nil
}

// splitRecord returns a record's header, and what follows that.
func splitRecord(record []byte, headerSize int) (header, sealed []byte, err error) {
	switch {
	case len(record) < 1+headerSize+chacha20poly1305.NonceSizeX:
		return nil, nil, errors.New("a record is cut short")
	case record[0] != recordVersion:
		return nil, nil, fmt.Errorf("a record has format %d, and this release reads format %d", record[0], recordVersion)
	}
	return record[1 : 1+headerSize], record[1+headerSize:], nil
}

func openRecord[T any](s recordSealer, key, record []byte, headerSize int) (content T, err error) {
	header, sealed, err := splitRecord(record, headerSize)
	if err != nil {
		return content, err
	}
	nonce, ciphertext := sealed[:s.aead.NonceSize()], sealed[s.aead.NonceSize():]
	plain, err := s.aead.Open(nil, nonce, ciphertext, slices.Concat(key, header))
	if err != nil {
		return content, fmt.Errorf("a record is damaged: %w", err)
	}
	decoder := json.NewDecoder(bytes.NewReader(plain))
	decoder.UseNumber() // An attribute's digits must not change.
	err = decoder.Decode(&content)
	return content, err
}
