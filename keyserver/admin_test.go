package keyserver

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

func TestBadAdminInputChangesNothing(t *testing.T) {
	f := newFixture(t).run(Config{})
	f.member("alice", Grants{})
	f.invite(strings.Repeat("é", policy.MaxNameBytes/2), Grants{})
	f.invite("bob", Grants{})
	var tooMany []string
	for i := range edit.MaxGrants + 1 {
		tooMany = append(tooMany, fmt.Sprintf(`quakes: net = "%d"`, i))
	}
	invite := func(name string, grants ...string) error {
		_, err := f.admin.Invite(name, subscribe(grants...), 0)
		return err
	}
	for _, tc := range []struct {
		err   error
		words string
	}{
		{invite(" "), "empty"},
		{invite(strings.Repeat("x", policy.MaxNameBytes+1)), "65 bytes"},
		{invite("red\x1b[31m"), "cannot be printed"},
		{invite("\xff"), "cannot be printed"},
		{invite("alice"), "already joined"},
		{invite("bob"), "already has an invite"},
		{invite("carol", "quakes", "quakes: mag > 5 and mag < 4"), "no event can match"},
		{invite("carol", "quaks"), `did you mean "quakes"`},
		{f.admin.Grant("alcie", subscribe("quakes")), `did you mean "alice"`},
		{f.admin.Grant("alice", Grants{}), "nothing to grant"},
		{f.admin.Grant("alice", subscribe(tooMany...)), "65 grants"},
	} {
		wantError(t, tc.err, ErrInvalid, tc.words)
	}
	members, err := f.admin.Members()
	check(t, err)
	if len(members) != 3 || len(members[0].Grants) > 0 {
		t.Errorf("the members are now %+v", members)
	}
}

func TestConcurrentAdminsLoseNothing(t *testing.T) {
	const admins = 6
	f := newFixture(t).run(Config{})
	f.member("alice", Grants{})
	var all sync.WaitGroup
	for i := range admins {
		all.Go(func() {
			admin, err := OpenAdmin(f.dir)
			if err == nil {
				err = admin.Grant("alice", subscribe("alerts", fmt.Sprintf(`quakes: net = "%d"`, i)))
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	members, err := f.admin.Members()
	check(t, err)
	ids := map[uint64]bool{}
	for _, g := range members[0].Grants {
		ids[g.ID] = true
	}
	if len(ids) != admins+1 {
		t.Errorf("want alerts once and a grant from each admin, each with an id of its own; got %v", members[0].Grants)
	}
}

func TestInviteSecretIsNotStored(t *testing.T) {
	f := newFixture(t)
	secret := f.invite("alice", Grants{}).Secret
	stored, err := os.ReadFile(filepath.Join(f.dir, store.DatabaseName))
	check(t, err)
	for _, form := range []string{string(secret), hex.EncodeToString(secret), base64.StdEncoding.EncodeToString(secret)} {
		if bytes.Contains(stored, []byte(form)) {
			t.Errorf("the store holds %q", form)
		}
	}
}
