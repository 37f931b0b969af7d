package edit

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// recallCuts fills in the settings' Cuts at the upgrade. The first release recorded most of those only in its audit log.
func (e *Edit) recallCuts() {
	changes, whole := e.tx.Changes()
	if !whole {
		knownFrom := e.now
		if len(changes) > 0 {
			knownFrom = changes[0].Time
		}
		e.settings.Cuts.Add("", knownFrom)
	}
	for _, entry := range changes {
		e.noteCut(entry, entry.Time)
	}
}

// noteCut records a change if it may have taken a grant away, in a network that the first release began.
func (e *Edit) noteCut(entry store.AuditEntry, at time.Time) {
	switch entry.Action {
	case "ungrant", "expire", "attr", "restore", "replica promote":
		if e.settings.FEASE(0) {
			e.settings.Cuts.Add(entry.Member, at)
		}
	}
}
