//go:build !linux

package cluster

import "syscall"

// childAttributes leaves a child in this program's process group, so that it
// ends with the terminal.
func childAttributes() *syscall.SysProcAttr { return nil }
