package recoverykey

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
)

func TestAKeyIsReadWhateverEndsItsLines(t *testing.T) {
	path := filepath.Join(t.TempDir(), "recovery.key")
	key, err := New(path, credentials.Network{}, nil)
	if err := errors.Join(err, key.Write()); err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, end := range []string{"\n", "\r\n", "\r"} {
		if err := os.WriteFile(path, []byte(strings.ReplaceAll(string(text), "\n", end)), 0o600); err != nil {
			t.Fatal(err)
		}
		if read, err := Read(path); err != nil || !reflect.DeepEqual(read, key) {
			t.Errorf("with %q the key is not the same: %v", end, err)
		}
	}
}
