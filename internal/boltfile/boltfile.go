// Package boltfile guards a process against damaged bbolt files.
//
// bbolt checks only the first two pages of a file and trusts the rest. Some
// damage makes it panic, which Contain catches. A page that leads back to itself
// overflows the stack, which nothing can catch, and a wrong list of free pages
// lets new records overwrite old ones. Check finds those before bbolt meets them.
// bbolt's own Tx.Check cannot: it follows the same pointers, on a goroutine of its own.
package boltfile

import (
	"fmt"
	"os"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
)

// Check reads every page in use, and returns an error unless they form sound
// trees. It passes over the top-level buckets in skip, which the caller must then
// not read, and over a file that is missing or empty. Like bolt.Open, it waits
// for a writer's lock until the timeout.
func Check(path string, timeout time.Duration, skip ...[]byte) error {
	if info, err := os.Stat(path); os.IsNotExist(err) || err == nil && info.Size() == 0 {
		return nil
	}
	var file *os.File
	options := &bolt.Options{ReadOnly: true, Timeout: timeout, OpenFile: func(path string, flag int, mode os.FileMode) (_ *os.File, err error) {
		file, err = os.OpenFile(path, flag, mode)
		return file, err
	}}
	return Contain(func() error {
		defer func() { file.Close() }() // in case Open panics
		db, err := bolt.Open(path, 0, options)
		if err != nil {
			return err
		}
		defer db.Close()
		return db.View(func(tx *bolt.Tx) error { return walk(tx, file, skip) })
	})
}

// Contain turns into an error the panics and memory faults with which bbolt
// meets a damaged file.
func Contain(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("unreadable: %v", cause)
		}
	}()
	return f()
}
