// Package invitefiles makes the invites of a policy file's new members, and keeps each in a private file. Their secrets
// never leave this machine, since the key server needs only the hashes.
package invitefiles

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// maxWrites run at once, so that the disk can sync many files in one go.
const maxWrites = 64

const suffix = ".invite"

// Files are the invites that have been written to one folder.
type Files struct {
	// Hashes has the policy.HashSecret of each member's invite.
	Hashes map[string]string

	dir string
}

// Write puts an invite for each name in the folder, to the network of a partner token. It replaces only earlier invites
// to that network. If it fails, it leaves none of its own behind.
func (f *Folder) Write(partnerToken string, names []string) (*Files, error) {
	invite, err := client.ParsePartnerToken(partnerToken)
	if err != nil {
		return nil, err
	}
	files, tokens := &Files{Hashes: map[string]string{}, dir: f.dir}, map[string]string{}
	for _, name := range names {
		if err := checkReplaceable(files.path(name), invite.Network); err != nil {
			return nil, err
		}
		invite.Secret = policy.NewSecret()
		files.Hashes[name], tokens[name] = policy.HashSecret(invite.Secret), invite.Token()+"\n"
	}
	err = forEach(names, func(name string) error { return statefile.WriteOneOfMany(files.path(name), []byte(tokens[name])) })
	if err == nil {
		err = statefile.SyncDir(f.dir)
	}
	if err == nil {
		err = forEach(names, func(name string) error { return checkHolds(files.path(name), tokens[name]) })
	}
	if err != nil {
		files.Remove()
		return nil, fmt.Errorf("nothing was applied: %w", err)
	}
	return files, nil
}

func forEach(names []string, do func(name string) error) error {
	var group errgroup.Group
	group.SetLimit(maxWrites)
	for _, name := range names {
		group.Go(func() error { return do(name) })
	}
	return group.Wait()
}

func checkReplaceable(path string, network credentials.Network) error {
	text, err := input.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && text == "" {
		return nil
	}
	if invite, parseErr := client.ParseInvite(text); parseErr == nil && invite.Network == network {
		return nil
	}
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return errUnusable(err)
	}
	return fault.Invalidf("nothing was applied, since %s exists and is no invite to this network; choose another folder", path)
}

// checkHolds finds two names that are one file, as they may be on a disk that ignores case.
func checkHolds(path, token string) error {
	saved, err := os.ReadFile(path)
	if err == nil && string(saved) != token {
		return fault.Invalidf("%s is the file of two members on this disk; rename one, or invite it on its own", path)
	}
	return err
}

// Remove deletes the files, for invites that have not become valid. The folder must still be open.
func (f *Files) Remove() {
	for name := range f.Hashes {
		_ = os.Remove(f.path(name)) // One that stays is worthless.
	}
}

// path escapes, as in a URL, the characters that some system does not allow in a file's name.
func (f *Files) path(name string) string {
	var escaped strings.Builder
	for _, r := range name {
		if strings.ContainsRune(`%/\:*?"<>|`, r) {
			fmt.Fprintf(&escaped, "%%%02X", r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return filepath.Join(f.dir, escaped.String()+suffix)
}
