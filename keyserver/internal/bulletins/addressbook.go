package bulletins

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

const (
	// maxContacts bounds the address book. Members met in this run come first.
	maxContacts  = 16384
	saveInterval = 5 * time.Second
)

// A contactsFile is an address book as it is stored.
type contactsFile struct {
	Version int `json:"version"`
	// Primary has the peer id and the addresses at which members last knew the primary.
	Primary []string `json:"primary"`
	// Contacts maps a member's peer id to where it was last seen.
	Contacts map[string][]byte `json:"contacts"`
}

// Contacts say where the members that have been met in this run are. The caller may keep and change the map.
type Contacts interface {
	Contacts() map[peer.ID][]byte
}

// An AddressBook remembers between runs where members were, so that they can be told if the primary moves. It is safe
// for concurrent use.
type AddressBook struct {
	path    string
	met     Contacts
	monitor *fault.Monitor

	// mu guards the file, and these copies of what it holds.
	mu       sync.Mutex
	primary  []string
	contacts map[peer.ID][]byte
}

// OpenAddressBook reads the book at path, and starts afresh if that is damaged. The loss is small: members come back by
// themselves, unless the server has also moved.
func OpenAddressBook(path string, met Contacts, monitor *fault.Monitor, log *slog.Logger) *AddressBook {
	b := &AddressBook{path: path, met: met, monitor: monitor, contacts: map[peer.ID][]byte{}}
	var file contactsFile
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err == nil && file.Version != store.FileVersion {
		err = fault.WrongVersion(path, file.Version, store.FileVersion)
	}
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			log.Warn("cannot read the members' contacts, so they cannot be told of a move", "file", path, "error", err)
		}
		return b
	}
	b.primary = file.Primary
	for text, contact := range file.Contacts {
		if id, err := peer.Decode(text); err == nil {
			b.contacts[id] = contact
		}
	}
	return b
}

// Run saves new contacts at each saveInterval, and once more when ctx ends.
func (b *AddressBook) Run(ctx context.Context, clock clock.Clock) {
	for clock.Sleep(ctx, saveInterval) {
		b.saveContacts()
	}
	b.saveContacts()
}

// saved returns where members last knew the primary to be, and a copy of their contacts.
func (b *AddressBook) saved() (primary []string, contacts map[peer.ID][]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.primary, maps.Clone(b.contacts)
}

func (b *AddressBook) saveContacts() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if contacts := b.mergedLocked(); !maps.EqualFunc(contacts, b.contacts, slices.Equal) {
		b.writeLocked(b.primary, contacts)
	}
}

// savePrimary records where all members know the primary to be.
func (b *AddressBook) savePrimary(primary []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.writeLocked(primary, b.mergedLocked())
}

// mergedLocked returns the contacts of this run, and as many of the saved ones as there is room for.
func (b *AddressBook) mergedLocked() map[peer.ID][]byte {
	contacts := b.met.Contacts()
	for id, contact := range b.contacts {
		if contacts[id] == nil && len(contacts) < maxContacts {
			contacts[id] = contact
		}
	}
	return contacts
}

func (b *AddressBook) writeLocked(primary []string, contacts map[peer.ID][]byte) {
	file := contactsFile{Version: store.FileVersion, Primary: primary, Contacts: map[string][]byte{}}
	for id, contact := range contacts {
		file.Contacts[id.String()] = contact
	}
	data, err := json.Marshal(file)
	if err == nil {
		err = statefile.Write(b.path, data)
	}
	if err != nil {
		b.monitor.Warn("cannot remember the members' contacts", err)
		return
	}
	b.primary, b.contacts = primary, contacts
}
