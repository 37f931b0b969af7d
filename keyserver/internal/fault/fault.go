// Package fault has the key server's kinds of error: bad input from an operator, damage to the state folder,
// and refusals that a peer may be told. A [Monitor] handles those of a running server.
package fault

import (
	"errors"
	"fmt"
)

// ErrInvalid is wrapped by errors for a bad schema, grant, name or address.
var ErrInvalid = errors.New("invalid")

type invalidError struct{ error }

func (e invalidError) Unwrap() []error { return []error{ErrInvalid, e.error} }

// Invalid returns an error that wraps both err and ErrInvalid, and has the message of err alone.
func Invalid(err error) error { return invalidError{err} }

// Invalidf is like Invalid, for the error that fmt.Errorf would return.
func Invalidf(format string, args ...any) error { return Invalid(fmt.Errorf(format, args...)) }

// errDamaged is wrapped by errors that only a restore will mend.
var errDamaged = errors.New("damaged")

type damageError struct{ error }

func (e damageError) Unwrap() []error { return []error{errDamaged, e.error} }

// Damaged returns the error for a file of the state folder that cannot be used.
func Damaged(path string, cause error) error {
	return damageError{fmt.Errorf("%s is damaged (%w); restore it from a backup", path, cause)}
}

// Missing returns the error for a file of the state folder that is gone. It counts as damage.
func Missing(path string) error {
	return damageError{fmt.Errorf("%s is missing; restore it from a backup", path)}
}

// WrongVersion returns the error for a file that another release wrote.
func WrongVersion(path string, found, known int) error {
	return fmt.Errorf("%s has version %d and this hedgerow reads version %d; use the hedgerow that wrote it",
		path, found, known)
}

// ErrRekeyed means that the folder has a new master key, which a running server must start anew to use.
var ErrRekeyed = errors.New("the key server is changing to a new master key")
