package keyserver

import (
	"errors"
	"fmt"
)

// ErrInvalid is wrapped by errors for a bad schema, grant, name or address.
var ErrInvalid = errors.New("invalid")

// An invalidError is an ErrInvalid whose message is its cause's alone.
type invalidError struct{ error }

func (e invalidError) Unwrap() []error { return []error{ErrInvalid, e.error} }

func invalidf(format string, args ...any) error { return invalidError{fmt.Errorf(format, args...)} }

// errDamaged is wrapped by errors that waiting will not mend.
var errDamaged = errors.New("damaged")

type damageError struct{ error }

func (e damageError) Unwrap() []error { return []error{errDamaged, e.error} }

func damaged(path string, cause error) error {
	return damageError{fmt.Errorf("%s is damaged (%w); restore it from a backup", path, cause)}
}

func missing(path string) error {
	return damageError{fmt.Errorf("%s is missing; restore it from a backup", path)}
}

func wrongVersion(path string, found, known int) error {
	return fmt.Errorf("%s has version %d and this hedgerow reads version %d; use the hedgerow that wrote it",
		path, found, known)
}
