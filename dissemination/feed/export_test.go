package feed

// The tests live outside the package because their fixture imports it.

const (
	LockSlots      = lockSlots
	LargeLockSlots = largeLockSlots
	MaxSmallLock   = maxSmallLock
	MaxLockBytes   = maxLockBytes
	WrapSlots      = wrapSlots
	MaxWrapBytes   = maxWrapBytes
	MaxSmall       = maxSmall

	BatchOverhead = batchOverhead
)

// Decrypt tries a secret on an event, with no check but the cipher's own.
func Decrypt(secret []byte, f *Feed, e *Event) ([]byte, error) {
	return newEventKey(secret, f.ID, e.Lock).Open(nil, new(nonce).of(e.Seq), e.Ciphertext, nil)
}

// Decrypt tries the Writer's own key for p's cell on an event.
func (p *Prepared) Decrypt(e *Event) ([]byte, error) {
	return p.cipher.Open(nil, new(nonce).of(e.Seq), e.Ciphertext, nil)
}

// ForgetLocks makes the next event cold, but keeps the tag secrets.
func (r *Reader) ForgetLocks() {
	r.ciphers.Purge()
	if r.owners != nil {
		r.owners.Purge()
	}
}

// ForgetLocks makes the next event cold, but keeps the tag secrets.
func (w *Writer) ForgetLocks() { w.material.cells.results.Purge() }

// ForgetBatches makes the next batch cost a signature check.
func (v *Verifier) ForgetBatches() { v.batches.Purge() }

// AwaitExpected returns once the locks that Expect started on are open.
func (r *Reader) AwaitExpected() {
	for _, early := range r.ahead {
		_, _ = early.secret()
	}
}

// Size is the most that the event adds to [Batch.Size].
func (e *Event) Size() int { return e.sizeWithoutLock() + e.Lock.size() }
