package admission

import (
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// A Roster names every device that has joined, revoked ones too, so that a stranger can be refused without reading the
// disk. It is complete because devices join only through the running server, or reach it by replication. Whether one
// is still a member is read from the database at each request. A Roster is safe for concurrent use.
type Roster struct {
	mu    sync.RWMutex
	names map[peer.ID]string
}

// NewRoster returns a roster of the members' devices.
func NewRoster(members []*policy.Member) *Roster {
	r := &Roster{names: map[peer.ID]string{}}
	r.AddMembers(members)
	return r
}

// AddMembers adds the present and former devices of the members.
func (r *Roster) AddMembers(members []*policy.Member) {
	for _, m := range members {
		for _, id := range m.Devices() {
			r.add(id, m.Name)
		}
	}
}

func (r *Roster) add(id peer.ID, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.names[id] = name
}

// Name returns the name that a device holds or held.
func (r *Roster) Name(id peer.ID) (string, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	name, ok := r.names[id]
	return name, ok
}

// Size returns the number of devices.
func (r *Roster) Size() int {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return len(r.names)
}
