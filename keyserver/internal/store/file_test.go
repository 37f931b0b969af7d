package store

import (
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

func TestAServerKeepsTheFileOpenExceptWhileAnotherProcessWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newTestDB(t, &policy.Settings{})
		go server.KeepOpen(t.Context())
		synctest.Wait()
		opened := map[*bbolt.DB]bool{}
		request := func() {
			note := func(tx Tx) error { opened[tx.tx.DB()] = true; return nil }
			check(t, errors.Join(server.View(note), server.Update(note)))
			time.Sleep(time.Second)
		}
		// At its first start in a folder, the server leaves room for a command that could not show that it waits.
		if request(); len(opened) != 2 {
			t.Errorf("at first, two transactions opened the file %d times", len(opened))
		}
		clear(opened)
		for range 5 {
			request()
		}
		if len(opened) != 1 {
			t.Errorf("the file was opened %d times", len(opened))
		}

		began := time.Now()
		check(t, newDB(server.Path()).Change(began, func(_ Tx, s *policy.Settings) error { s.Schema = "changed"; return nil }))
		if settings, err := server.Settings(); err != nil || settings.Schema != "changed" || time.Since(began) > 4*waitPoll {
			t.Errorf("after %s the server has %+v, %v", time.Since(began), settings, err)
		}
		time.Sleep(time.Second)
		clear(opened)
		request()
		request()
		if len(opened) != 1 {
			t.Errorf("after the command, the file was opened %d times", len(opened))
		}

		check(t, os.Remove(server.Path()))
		if _, err := server.Settings(); err == nil || !strings.Contains(err.Error(), "is missing") {
			t.Errorf("without its file, the server got %v", err)
		}
	})
}
