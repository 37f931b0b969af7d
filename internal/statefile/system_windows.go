package statefile

import (
	"errors"
	"io/fs"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// A file that another process has open cannot be replaced. Readers and virus
// scanners let go soon, so Rename tries again for this long.
const (
	renamePatience = 2 * time.Second
	renamePause    = 10 * time.Millisecond
)

const sharing = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE

// privateTo describes access for this process's user, for some more accounts, and
// for the system and the administrators, who are to Windows what root is to Unix.
// It inherits nothing from the folder above, and a folder passes it on.
func privateTo(more ...*windows.SID) (*windows.SECURITY_DESCRIPTOR, error) {
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return nil, err
	}
	text := "D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)"
	for _, account := range append(more, user.User.Sid) {
		text += "(A;OICI;FA;;;" + account.String() + ")"
	}
	return windows.SecurityDescriptorFromString(text)
}

// createPrivate gives a file or folder its access list as it is made. If that came
// later, another user could open it in between, and keep it open.
func createPrivate(op, path string, create func(name *uint16, access *windows.SecurityAttributes) error) error {
	name, nameErr := windows.UTF16PtrFromString(path)
	descriptor, err := privateTo()
	if err = errors.Join(nameErr, err); err == nil {
		access := &windows.SecurityAttributes{SecurityDescriptor: descriptor}
		access.Length = uint32(unsafe.Sizeof(*access))
		err = create(name, access)
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: path, Err: err}
	}
	return nil
}

func createDir(path string) error { return createPrivate("mkdir", path, windows.CreateDirectory) }

// createFile makes an empty, private file, unless the name is taken.
func createFile(path string) error {
	return createPrivate("open", path, func(name *uint16, access *windows.SecurityAttributes) error {
		file, err := windows.CreateFile(name, windows.GENERIC_WRITE, sharing, access, windows.CREATE_NEW, windows.FILE_ATTRIBUTE_NORMAL, 0)
		if err != nil {
			return err
		}
		return windows.CloseHandle(file)
	})
}

// restrict replaces an access list that is inherited from the folder above. One
// that is not was set on purpose, here or by the user. What belongs to another user,
// or lies on a disk without access lists, stays as its owner has chosen to have it.
func restrict(path string) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return
	}
	// The last flag is needed to open a folder.
	handle, err := windows.CreateFile(name, windows.READ_CONTROL|windows.WRITE_DAC, sharing, nil,
		windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err != nil {
		return
	}
	defer func() { _ = windows.CloseHandle(handle) }()
	present, err := windows.GetSecurityInfo(handle, windows.SE_FILE_OBJECT,
		windows.OWNER_SECURITY_INFORMATION|windows.DACL_SECURITY_INFORMATION)
	if err != nil || present == nil {
		return
	}
	control, _, controlErr := present.Control()
	// The owner stays on the list, or an administrator's command would lock a service out.
	owner, _, ownerErr := present.Owner()
	if controlErr != nil || ownerErr != nil || owner == nil || control&windows.SE_DACL_PROTECTED != 0 {
		return
	}
	if private, err := privateTo(owner); err == nil {
		_ = windows.SetKernelObjectSecurity(handle, windows.DACL_SECURITY_INFORMATION, private)
	}
}

// rename writes the move through to the disk, since SyncDir cannot.
func rename(from, to string) error {
	err := move(from, to)
	for began := time.Now(); isHeld(err) && time.Since(began) < renamePatience; err = move(from, to) {
		time.Sleep(renamePause)
	}
	if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}

func move(from, to string) error {
	source, sourceErr := windows.UTF16PtrFromString(from)
	target, targetErr := windows.UTF16PtrFromString(to)
	if err := errors.Join(sourceErr, targetErr); err != nil {
		return err
	}
	return windows.MoveFileEx(source, target, windows.MOVEFILE_REPLACE_EXISTING|windows.MOVEFILE_WRITE_THROUGH)
}

func isHeld(err error) bool {
	return errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED)
}

// SyncDir does nothing, because Windows cannot sync a folder.
func SyncDir(string) error { return nil }
