package audit

import (
	"testing"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

func TestUnwrittenEntriesAreBounded(t *testing.T) {
	var w Writer
	w.add(0, make([]store.AuditEntry, maxUnwritten+3)...)
	if entries, lost := w.take(); len(entries) != maxUnwritten || lost != 3 {
		t.Errorf("%d entries wait and %d are lost", len(entries), lost)
	}
}
