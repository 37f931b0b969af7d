package keyserver

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/sync/errgroup"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	contactsName = "contacts.json"
	// maxContacts are remembered, those met in this run first.
	maxContacts      = 16384
	rememberInterval = 5 * time.Second
	// maxTellings run at once.
	maxTellings = 64
	// Those not reached are tried again after a second, two, four and so on, up to lastTelling.
	lastTelling = 10 * time.Minute
)

// A contactsFile has where members were last seen, and where they last saw the primary.
type contactsFile struct {
	Version  int               `json:"version"`
	Primary  []string          `json:"primary"`
	Contacts map[string][]byte `json:"contacts"`
}

// An addressBook keeps members' contacts between runs, to tell them of a move.
type addressBook struct {
	path string

	mu      sync.Mutex
	primary []string
	known   map[peer.ID][]byte
}

// openAddressBook starts afresh if the file is damaged. Members come back by
// themselves, unless the server has also moved.
func (s *Server) openAddressBook(path string) {
	b := &s.book
	b.path, b.known = path, map[peer.ID][]byte{}
	var file contactsFile
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err == nil && file.Version != fileVersion {
		err = wrongVersion(path, file.Version, fileVersion)
	}
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			s.log.Warn("cannot read the members' contacts, so they cannot be told of a move", "file", path, "error", err)
		}
		return
	}
	b.primary = file.Primary
	for text, contact := range file.Contacts {
		if id, err := peer.Decode(text); err == nil {
			b.known[id] = contact
		}
	}
}

// remember saves the contacts if they have changed, and where the primary is
// known to be, unless that is nil.
func (s *Server) remember(primary []string) {
	b := &s.book
	b.mu.Lock()
	defer b.mu.Unlock()
	known := s.gate.Contacts()
	for id, contact := range b.known {
		if known[id] == nil && len(known) < maxContacts {
			known[id] = contact
		}
	}
	if primary == nil {
		if primary = b.primary; maps.EqualFunc(known, b.known, slices.Equal) {
			return
		}
	}
	file := contactsFile{Version: fileVersion, Primary: primary, Contacts: map[string][]byte{}}
	for id, contact := range known {
		file.Contacts[id.String()] = contact
	}
	data, err := json.Marshal(file)
	if err == nil {
		err = statefile.Write(b.path, data)
	}
	if err != nil {
		s.failures.Do(func() { s.log.Warn("cannot remember the members' contacts", "error", err) })
		return
	}
	b.primary, b.known = primary, known
}

func (s *Server) keepRemembering() {
	for running := true; running; {
		running = s.env.Clock.Sleep(s.running, rememberInterval)
		s.remember(nil)
	}
}

// announce brings the bulletin to replicas and remembered members, if the primary
// has moved or been promoted since they were last told.
func (s *Server) announce() {
	p, err := s.readPolicy()
	if err != nil {
		s.logFailure(err)
		return
	}
	s.book.mu.Lock()
	here := append([]string{p.Peer.String()}, p.Reachable...)
	moved, untold := !slices.Equal(s.book.primary, here), maps.Clone(s.book.known)
	s.book.mu.Unlock()
	if !moved {
		return
	}
	s.remember([]string{}) // Until all are told, even a move back is a move.
	for _, r := range p.Replicas {
		if _, known := untold[r.Peer]; !known && len(r.Addrs) > 0 {
			untold[r.Peer] = nil
		}
	}
	for delay := time.Second; len(untold) > 0 && delay <= lastTelling; delay *= 2 {
		told := s.tell(untold)
		for _, id := range told {
			delete(untold, id)
		}
		if (len(told) > 0 || delay == time.Second) && s.running.Err() == nil {
			s.log.Info("announced this key server's address", "told", len(told), "not_reached", len(untold))
		}
		if len(untold) > 0 && !s.env.Clock.Sleep(s.running, delay) {
			return // The next run begins again.
		}
	}
	s.remember(here)
}

// tell returns the peers that now have the bulletin, or need none.
func (s *Server) tell(contacts map[peer.ID][]byte) (told []peer.ID) {
	bulletin := s.news.Load()
	for _, replica := range s.otherServers(bulletin) {
		for _, addr := range p2p.KeyServerAddrs(replica) {
			transport, id := peer.SplitAddr(addr)
			s.host.Peerstore().AddAddr(id, transport, peerstore.TempAddrTTL)
		}
	}
	var mu sync.Mutex
	var tellings errgroup.Group
	tellings.SetLimit(maxTellings)
	for id, contact := range contacts {
		tellings.Go(func() error {
			ctx, cancel := context.WithTimeout(s.running, dialTimeout)
			defer cancel()
			s.gate.Learn(id, contact)
			if !s.belongs(id) || s.gate.TellBulletin(ctx, id, bulletin.Signed) == nil {
				mu.Lock()
				defer mu.Unlock()
				told = append(told, id)
			}
			return nil
		})
	}
	_ = tellings.Wait() // None returns an error.
	return told
}

// belongs keeps bulletins from those who have left the network.
func (s *Server) belongs(id peer.ID) bool {
	if name, ok := s.roster.name(id); ok {
		_, err := s.readMember(id, name)
		_, refused := errors.AsType[*refusal](err)
		return !refused
	}
	return s.policy.Load().replicaWith(id) != nil
}

// hear takes a bulletin that is not yet verified.
func (s *Server) hear(signed *wire.Signed) {
	b, err := s.issuer.Authority().Bulletin(signed)
	switch {
	case err != nil:
		s.drops.AddError(err)
	case s.isReplica():
		s.heed(b)
	default:
		if err := s.revokeAgain(b); err != nil {
			s.logFailure(err)
		}
	}
}

// heed makes a bulletin the latest, if it is. A replica may hear one before it
// has the state: that is how it finds a primary that has moved.
func (s *Server) heed(b *cert.Bulletin) {
	for last := s.news.Load(); len(b.KeyServers) > 0 && (last == nil || b.Supersedes(last)); last = s.news.Load() {
		if s.news.CompareAndSwap(last, b) {
			return
		}
	}
}

// enforce shuts out the revoked, and trades directory records with the other key servers.
func (s *Server) enforce(b *cert.Bulletin) {
	s.gate.Revoke(b.Revoked)
	var others [][]ma.Multiaddr
	for _, other := range s.otherServers(b) {
		if addrs := p2p.KeyServerAddrs(other); len(addrs) > 0 {
			others = append(others, addrs)
		}
	}
	s.records.SetBootstrap(others)
}
