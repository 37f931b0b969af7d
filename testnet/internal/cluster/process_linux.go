package cluster

import "syscall"

// childAttributes keeps Ctrl-C from a child, so that the cluster stops in
// order, and has the child stopped even if this program is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
}
