package edit

import (
	"cmp"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
)

// The state that a forced restore replaces may be newer than the backup, or older, or the two may have grown apart since an
// earlier restore. Each can speak only for the generations that it knew. If a pattern counted as in force in one that
// lacked it, a subscriber would get keys that open nothing, and no gap.

// KeepLocks takes over, from the state that a restore replaces, how the events that came after the backup were locked.
// It must follow Resume.
func (e *Edit) KeepLocks(replaced ReplacedState) error {
	old, s := replaced.settings, e.settings
	if old == nil || old.FEASE(old.Rotations.Generation()) {
		return nil
	}
	s.GrantLocksFrom = min(s.GrantLocksFrom, old.GrantLocksFrom)
	for typ := range replaced.patterns {
		s.SetListVersion(typ, old.ListVersion(typ))
	}
	// The generation that Resume has begun has no events yet, so any pattern may go on into it.
	onlyOurs := slices.DeleteFunc(s.GenerationsUnknownTo(old), func(g uint32) bool { return g == s.Rotations.Generation() })
	merge := patternMerge{onlyOurs: onlyOurs, onlyTheirs: old.GenerationsUnknownTo(s)}
	recall := replaced.whole
	for typ := range s.ListVersions {
		ours, err := e.tx.Patterns(typ)
		if err != nil {
			return err
		}
		theirs := replaced.patterns[typ]
		recall = merge.reconcile(ours, theirs) && recall
		if err := e.tx.PutPatterns(typ, theirs); err != nil {
			return err
		}
	}
	if recall {
		s.Recall(old)
	}
	return nil
}

// A patternMerge has, in order, the generations that only the backup knows, and those that only the replaced state does.
type patternMerge struct{ onlyOurs, onlyTheirs []uint32 }

// reconcile ends each of their patterns at the first generation in which the backup lacked it. The backup's own patterns are
// left whole, so it reports whether the replaced state had each of those in all the generations that only it knew.
func (m patternMerge) reconcile(ours, theirs []*credentials.Listed) (agree bool) {
	type key struct {
		id      string
		version uint64
	}
	keyOf := func(l *credentials.Listed) key { return key{credentials.PatternID(l.Pattern), l.Version} }
	unmatched := make(map[key]*credentials.Listed, len(ours))
	for _, listed := range ours {
		unmatched[keyOf(listed)] = listed
	}
	for _, listed := range theirs {
		if same := unmatched[keyOf(listed)]; same != nil {
			delete(unmatched, keyOf(listed))
			if same.Until != 0 {
				listed.Until = min(cmp.Or(listed.Until, same.Until), same.Until)
			}
		} else if i := slices.IndexFunc(m.onlyOurs, listed.InForce); i >= 0 {
			listed.Until = m.onlyOurs[i]
		}
	}
	for _, listed := range unmatched {
		if slices.ContainsFunc(m.onlyTheirs, listed.InForce) {
			return false
		}
	}
	return true
}
