package endpoint

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint/certtest"
)

func TestARenewedCertificateIsServedOnceItIsWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, third := certtest.New(t, "first"), certtest.New(t, "second"), certtest.New(t, "third")
		// This is how Kubernetes mounts a secret: the files are reached through a link to their folder.
		live := filepath.Join(t.TempDir(), "live")
		check(t, os.Symlink(filepath.Dir(first.Cert), live))
		log := new(logbook)
		c, err := loadCertificate(filepath.Join(live, filepath.Base(first.Cert)), filepath.Join(live, filepath.Base(first.Key)), log.logger())
		check(t, err)
		expect := func(name string, warnings int) {
			t.Helper()
			time.Sleep(rereadAfter)
			got, err := c.get(nil)
			check(t, err)
			if got.Leaf.DNSNames[0] != name || log.count("WARN") != warnings {
				t.Fatalf("serving %s after %d warnings, want %s after %d", got.Leaf.DNSNames, log.count("WARN"), name, warnings)
			}
		}
		expect("first", 0)

		chain := read(t, second.Cert) + read(t, third.Cert)
		write(t, first.Cert, chain)
		expect("first", 1)
		write(t, first.Cert, chain[:len(chain)-100])
		write(t, first.Key, read(t, second.Key))
		expect("first", 1)
		write(t, first.Cert, "\ufeff"+strings.ReplaceAll(chain, "\n", "\r\n"))
		expect("second", 1)

		check(t, os.Remove(live))
		expect("second", 2)
		check(t, os.Symlink(filepath.Dir(third.Cert), live))
		expect("third", 2)
	})
}

func TestAnExpiredCertificateEarnsAWarning(t *testing.T) {
	pair, log := certtest.Expiring(t, time.Now().Add(-time.Hour), "old"), new(logbook)
	_, err := loadCertificate(pair.Cert, pair.Key, log.logger())
	if err != nil || log.count("has expired") != 1 {
		t.Errorf("got %v, and %d warnings", err, log.count("has expired"))
	}
}
