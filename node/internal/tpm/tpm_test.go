package tpm

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture/swtpm"
)

var secret = []byte("thirty-two bytes, and all secret")

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func opens(t *testing.T, s *Sealed, path string) {
	t.Helper()
	if got, err := s.Open(path); err != nil || !bytes.Equal(got, secret) {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestASecretOpensOnlyUnderThePCRsThatItWasSealedTo(t *testing.T) {
	t.Parallel()
	m := swtpm.Start(t)
	m.Measure(7, "secure boot")
	s := must(Seal(m.Path, Selection{0, 1, 2, 3, 4, 5, 6, 7, 9, 14}, secret))
	unbound := must(Seal(m.Path, nil, secret))
	m.Measure(8, "not selected")
	opens(t, s, m.Path)

	m.Measure(4, "another loader")
	m.Measure(14, "another key")
	// More tries than the TPM has slots: a refusal must free them.
	for range 5 {
		_, err := s.Open(m.Path)
		if !errors.Is(err, ErrChanged) || strings.Count(err.Error(), "PCR") != 2 ||
			!strings.Contains(err.Error(), "PCR 4 was") || !strings.Contains(err.Error(), "PCR 14 was") {
			t.Fatalf("got %v", err)
		}
	}
	opens(t, unbound, m.Path)

	m.Boot()
	m.Measure(7, "secure boot")
	opens(t, s, m.Path)
}

func TestTheTPMEnforcesThePolicyWhateverTheRecordSays(t *testing.T) {
	t.Parallel()
	m := swtpm.Start(t)
	s := must(Seal(m.Path, Selection{0, 7}, secret))
	m.Measure(7, "secure boot is off")
	now := must(Seal(m.Path, Selection{0, 7}, []byte("other")))
	for name, edit := range map[string]func(*Sealed){
		"the new values": func(s *Sealed) { s.PCRs = now.PCRs },
		"fewer PCRs":     func(s *Sealed) { s.PCRs = s.PCRs[:1] },
		"no PCRs":        func(s *Sealed) { s.PCRs = nil },
		"a wild PCR":     func(s *Sealed) { s.PCRs = []PCR{{Index: 255}} },
		"the new policy": func(s *Sealed) { s.PCRs, s.Public = now.PCRs, now.Public },
		"no blob":        func(s *Sealed) { s.Public, s.Private = nil, nil },
	} {
		edited := *s
		edit(&edited)
		if _, err := edited.Open(m.Path); err == nil {
			t.Errorf("it opened with %s", name)
		}
	}

	c := must(open(m.Path))
	defer c.close()
	loaded := must(tpm2.Load{ParentHandle: c.parent, InPublic: tpm2.BytesAs2B[tpm2.TPMTPublic](s.Public), InPrivate: tpm2.TPM2BPrivate{Buffer: s.Private}}.Execute(c))
	_, err := tpm2.Unseal{ItemHandle: tpm2.NamedHandle{Handle: loaded.ObjectHandle, Name: loaded.Name}}.Execute(c)
	if !errors.Is(err, tpm2.TPMRCAuthUnavailable) {
		t.Errorf("with the empty password: %v", err)
	}
}

func TestAnotherTPMAndNoTPMAreToldApart(t *testing.T) {
	t.Parallel()
	m, other := swtpm.Start(t), swtpm.Start(t)
	s := must(Seal(m.Path, Selection{7}, secret))
	if _, err := s.Open(other.Path); !errors.Is(err, ErrOther) {
		t.Errorf("another TPM: %v", err)
	}
	m.Stop()
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{m.Path, file} {
		if _, err := s.Open(path); !errors.Is(err, ErrAbsent) {
			t.Errorf("%s: %v", path, err)
		}
	}
	if string(must(os.ReadFile(file))) != "mine" {
		t.Error("a command was written to a plain file")
	}
}

func TestTheSecretCrossesTheBusEncrypted(t *testing.T) {
	t.Parallel()
	m := swtpm.Start(t)
	bus := must(net.Listen("unix", m.Path+".bus"))
	defer bus.Close()
	var commands, answers bytes.Buffer
	heard := make(chan struct{})
	go func() {
		defer close(heard)
		host, chip := must(bus.Accept()), must(net.Dial("unix", m.Path))
		go func() {
			_, _ = io.Copy(chip, io.TeeReader(host, &commands))
			_ = chip.Close()
		}()
		_, _ = io.Copy(host, io.TeeReader(chip, &answers))
	}()
	s := must(Seal(m.Path+".bus", Selection{7}, secret)) // which also unseals
	<-heard
	if !bytes.Contains(answers.Bytes(), s.Private) {
		t.Fatal("nothing was overheard")
	}
	if bytes.Contains(commands.Bytes(), secret) || bytes.Contains(answers.Bytes(), secret) {
		t.Error("the secret was overheard")
	}
}

func TestParseSelection(t *testing.T) {
	for text, want := range map[string]string{"7, 0,7": "0,7", "23": "23", "none": "none", "24": "", "-1": "", "0,": "", "": "", "0+7": ""} {
		if got, err := ParseSelection(text); (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}
