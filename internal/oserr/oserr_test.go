package oserr

import (
	"errors"
	"fmt"
	"net"
	"os"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAFullDiskIsRecognisedEvenByItsTextAlone(t *testing.T) {
	// Wine has this device too, and gives Windows' error for it.
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Skipf("this system has no device that is always full: %v", err)
	}
	defer full.Close()
	_, err = full.WriteString("x")
	if !IsDiskFull(err) || !IsDiskFull(errors.New(fmt.Sprint("file resize error: ", err))) {
		t.Errorf("%v is not taken for a full disk", err)
	}
	if IsDiskFull(nil) || IsDiskFull(os.ErrPermission) || IsBadDisk(err) || IsPeerGone(err) {
		t.Error("one error is taken for another")
	}
}

func TestAPeerThatHasGoneIsRecognised(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	near, err := net.Dial("tcp", listener.Addr().String())
	check(t, err)
	defer near.Close()
	far, err := listener.AcceptTCP()
	check(t, err)
	// The connection is reset, as that of a killed process may be.
	check(t, errors.Join(far.SetLinger(0), far.Close()))
	if _, err := near.Read([]byte{0}); !IsPeerGone(err) {
		t.Errorf("a reset gives %v", err)
	}
	check(t, listener.Close())
	if _, err := net.Dial("tcp", listener.Addr().String()); !IsPeerGone(err) {
		t.Errorf("a refusal gives %v", err)
	}
}
