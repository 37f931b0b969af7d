// Package swtpm runs a software TPM for a test.
package swtpm

import (
	"crypto/sha256"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
)

const patience = 30 * time.Second

// A TPM is one swtpm process, and the state that outlives it.
type TPM struct {
	// Path is its socket.
	Path string
	t    testing.TB
	cmd  *exec.Cmd
}

// Start returns a new TPM, or skips the test if swtpm is not installed.
func Start(t testing.TB) *TPM {
	t.Helper()
	if _, err := exec.LookPath("swtpm"); err != nil {
		t.Skip("swtpm is not installed; Debian's package has that name")
	}
	// A socket's path is limited to about 100 bytes, which t.TempDir may exceed.
	dir, err := os.MkdirTemp("", "swtpm")
	if err != nil {
		t.Fatal(err)
	}
	m := &TPM{Path: filepath.Join(dir, "socket"), t: t}
	t.Cleanup(func() {
		m.Stop()
		_ = os.RemoveAll(dir)
	})
	m.Boot()
	return m
}

// Boot starts the TPM afresh: it keeps its seeds, and its PCRs are zero.
func (m *TPM) Boot() {
	m.t.Helper()
	m.Stop()
	cmd := exec.Command("swtpm", "socket", "--tpm2", "--tpmstate", "dir="+filepath.Dir(m.Path),
		"--server", "type=unixio,path="+m.Path, "--flags", "not-need-init,startup-clear")
	cmd.Stderr = m.t.Output()
	if err := cmd.Start(); err != nil {
		m.t.Fatal(err)
	}
	m.cmd = cmd
	m.use(func(t transport.TPM) error {
		_, err := tpm2.GetRandom{BytesRequested: 1}.Execute(t)
		return err
	})
}

// Stop ends the process.
func (m *TPM) Stop() {
	if m.cmd != nil {
		_ = m.cmd.Process.Kill()
		_ = m.cmd.Wait()
		_ = os.Remove(m.Path)
		m.cmd = nil
	}
}

// Measure extends a PCR, as firmware does with what it loads.
func (m *TPM) Measure(pcr int, what string) {
	m.t.Helper()
	sum := sha256.Sum256([]byte(what))
	m.use(func(t transport.TPM) error {
		_, err := tpm2.PCRExtend{
			PCRHandle: tpm2.AuthHandle{Handle: tpm2.TPMHandle(pcr), Auth: tpm2.PasswordAuth(nil)},
			Digests:   tpm2.TPMLDigestValues{Digests: []tpm2.TPMTHA{{HashAlg: tpm2.TPMAlgSHA256, Digest: sum[:]}}},
		}.Execute(t)
		return err
	})
}

// use waits for the socket, and runs f on it.
func (m *TPM) use(f func(transport.TPM) error) {
	m.t.Helper()
	deadline := time.Now().Add(patience)
	conn, err := net.Dial("unix", m.Path)
	for ; err != nil && time.Now().Before(deadline); conn, err = net.Dial("unix", m.Path) {
		<-time.After(5 * time.Millisecond)
	}
	if err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(deadline)
		err = f(transport.FromReadWriter(conn))
	}
	if err != nil {
		m.t.Fatalf("swtpm: %v", err)
	}
}
