package story

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

// isolatedVariable is set in the process that Isolate starts.
const isolatedVariable = "HEDGEROW_STORY_ISOLATED"

// Isolate runs this program again in user and mount namespaces of its own, and returns
// its exit status. There any user may mount small disks, which nobody else sees and
// which go when the process does. If ran is false the caller should go on by itself: it
// is that second process, or the system allows no such namespaces.
func Isolate() (status int, ran bool) {
	self, err := os.Executable()
	if err != nil || os.Getenv(isolatedVariable) != "" {
		return 0, false
	}
	// The signal for the parent's death is sent when the thread that started the child ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	child := exec.Command(self, os.Args[1:]...) //nolint:noctx // It lasts as long as this process.
	child.Stdout, child.Stderr, child.Env = os.Stdout, os.Stderr, append(os.Environ(), isolatedVariable+"=1")
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	if child.Start() != nil {
		return 0, false
	}
	if child.Wait() != nil {
		return max(child.ProcessState.ExitCode(), 1), true
	}
	return 0, true
}

// mountMemory mounts nothing outside Isolate's namespaces, where a crash would leave it behind.
func mountMemory(dir string, bytes int) error {
	if os.Getenv(isolatedVariable) == "" {
		return errors.New("it has no user namespace of its own")
	}
	return syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%d,mode=0700", bytes))
}

func unmount(dir string) error { return syscall.Unmount(dir, syscall.MNT_DETACH) }
