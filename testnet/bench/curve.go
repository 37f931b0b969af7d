package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"time"

	bls "github.com/consensys/gnark-crypto/ecc/bls12-381"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// curveWork times a pairing, a lock for a new cell and its opening, by turns and
// on one core.
func curveWork(context.Context, string) (figures, error) {
	const samples = 300
	space, newLocker, key, err := lockAndKey()
	if err != nil {
		return nil, err
	}
	locker, err := newLocker()
	if err != nil {
		return nil, err
	}
	took := map[unit][]float64{}
	timed := func(u unit, work func()) {
		began := time.Now()
		work()
		took[u] = append(took[u], micros(time.Since(began)))
	}
	_, _, p, q := bls.Generators()
	cold := shape{cold: true}
	err = profiled(func() error {
		for n := range cold.warmUp() + samples {
			if n == cold.warmUp() {
				clear(took)
			}
			values, err := space.Type.ReadEvent(cold.event(nil, n))
			if err != nil {
				return err
			}
			fresh, err := newLocker()
			if err != nil {
				return err
			}
			var sealed, secret, opened []byte
			var pairErr, openErr error
			timed(pairingTime, func() { _, pairErr = bls.Pair([]bls.G1Affine{p}, []bls.G2Affine{q}) })
			timed(firstLockTime, func() { fresh.Lock(space.Carried(values)) })
			timed(lockTime, func() { sealed, secret = locker.Lock(space.Carried(values)) })
			timed(openTime, func() { opened, openErr = key.Open(sealed, []int{0, 0, 0}) })
			if err := errors.Join(pairErr, openErr); err != nil {
				return err
			}
			if !bytes.Equal(opened, secret) {
				return errors.New("a lock opened to the wrong secret")
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	measured := figures{}
	for u, times := range took {
		measured[u] = median(times)
	}
	return measured, nil
}

// lockAndKey returns a source of lockers, and a key that names all three attributes.
func lockAndKey() (*credentials.Space, func() (*lock.Locker, error), *lock.Key, error) {
	var seed [32]byte
	_, _ = rand.Read(seed[:]) // It never fails.
	authority, epoch := issuer.New(seed), credentials.Epoch{Slot: 1}
	parsed, err := schema.Parse(schemaTOML)
	if err != nil {
		return nil, nil, nil, err
	}
	grant, err := credentials.ParseGrant(parsed, "numbers: "+everything)
	if err != nil {
		return nil, nil, nil, err
	}
	space := credentials.NewSpace(authority.Authority().Network(), grant.Type)
	plan, err := space.Plan(grant.Filter, []credentials.Grant{grant})
	if err != nil {
		return nil, nil, nil, err
	}
	writer := authority.Writer(space, epoch)
	key, err := lock.NewKey(space, authority.Reader(space, epoch, "reader", plan).GetClauses()[0])
	return space, func() (*lock.Locker, error) { return lock.NewLocker(space, writer) }, key, err
}
