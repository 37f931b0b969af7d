package edit

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

const maxReplicas = 8

// AddReplica records a replica that has yet to join. It takes the place of one of that name whose token has expired.
func (e *Edit) AddReplica(added *policy.Replica) error {
	if holder := e.replicaNamed(added.Name); holder != nil {
		if holder.Status(e.now) != policy.Expired {
			return fault.Invalidf("there is already a replica %q; choose another name, or remove that one first",
				added.Name)
		}
		e.settings.DropReplica(holder.Peer)
	}
	if len(e.settings.Replicas) >= maxReplicas {
		return fault.Invalidf("a network may have %d replicas; remove one first", maxReplicas)
	}
	e.settings.Replicas = append(e.settings.Replicas, added)
	e.auditReplica("replica add", added)
	return nil
}

// RemoveReplica stops a replica from following, and nodes from using it. It returns the record that it removed.
func (e *Edit) RemoveReplica(name string) (*policy.Replica, error) {
	r := e.replicaNamed(name)
	if r == nil {
		return nil, unknownReplica(e.settings, name)
	}
	e.removeReplica(r)
	return r, nil
}

func (e *Edit) removeReplica(r *policy.Replica) {
	e.settings.DropReplica(r.Peer)
	e.settings.Revoke(r.Peer, e.now)
	e.settings.RememberRemoval(policy.Removal{ID: r.Identity, At: e.now})
	e.auditReplica("replica rm", r)
}

func (e *Edit) replicaNamed(name string) *policy.Replica {
	return e.settings.FindReplica(func(r *policy.Replica) bool { return r.Name == name })
}

func (e *Edit) auditReplica(action string, r *policy.Replica) {
	e.entries = append(e.entries, store.AuditEntry{Action: action, Peer: r.Peer, Detail: r.Name})
}

func unknownReplica(settings *policy.Settings, name string) error {
	if len(settings.Replicas) == 0 {
		return fault.Invalidf("no replica is named %q; the network has none", name)
	}
	var names []string
	for _, r := range settings.Replicas {
		names = append(names, r.Name)
	}
	return fault.Invalidf("no replica is named %q; %s", name, input.Suggest(name, names))
}

// Promote makes the replica whose folder is being edited the primary, and shuts the former primary out. It returns
// when the replica last heard from that.
func (e *Edit) Promote(folder *store.Folder) (heard time.Time, err error) {
	self := folder.Replica
	progress, err := e.tx.Progress()
	if err != nil {
		return progress.Heard, err
	}
	id, err := folder.Keys.Seed.PeerID(self.Identity)
	if err != nil {
		return progress.Heard, err
	}
	if e.settings.Peer == id {
		return progress.Heard, nil // An earlier promotion got this far, and was then cut short.
	}
	if progress.Removed || progress.Heard.IsZero() || e.settings.ReplicaWith(id) == nil {
		return progress.Heard, fault.Invalidf(
			"the replica in %s was removed, or never had the state; promote another, or restore a backup", folder.Dir)
	}
	e.settings.Revoke(e.settings.Peer, e.now)
	e.settings.DropReplica(id)
	e.settings.Peer, e.settings.Identity, e.settings.Addresses = id, self.Identity, self.Addresses
	e.settings.Reachable, err = self.Addresses.Reachable()
	if err != nil {
		return progress.Heard, err
	}
	e.audit("replica promote", nil, "last heard from the primary at "+progress.Heard.UTC().Format(time.RFC3339))
	resumed, err := e.Resume(0)
	e.LoseHeads(resumed.HeadsUntil, false)
	return progress.Heard, err
}
