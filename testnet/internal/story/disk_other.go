//go:build !linux

package story

import "errors"

// Isolate does nothing here. On Linux it lets stories mount small disks.
func Isolate() (status int, ran bool) { return 0, false }

func mountMemory(string, int) error { return errors.ErrUnsupported }
func unmount(string) error          { return errors.ErrUnsupported }
