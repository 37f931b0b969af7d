package group

import (
	"iter"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/durable"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// DeadLetters yields those of a durable name, oldest first. An error ends them.
func (all *Groups) DeadLetters(name string) iter.Seq2[store.Held, error] {
	return func(yield func(store.Held, error) bool) {
		if err := saveIfRunning(all.named(name)); err != nil {
			yield(store.Held{}, err)
			return
		}
		for letter, err := range all.cfg.Store.Held(name).Dead() {
			if err != nil {
				err = durable.Unreadable(name, err)
			}
			if !yield(letter, err) {
				return
			}
		}
	}
}

// Retry gives the dead letters with some ids, or else all, their tries again. It returns how many they were.
func (all *Groups) Retry(name string, ids []uint64) (int, error) {
	return all.edit(name, ids, func(letter store.Held, changes *store.HeldChanges) {
		changes.Put = append(changes.Put, store.Held{ID: letter.ID, Message: letter.Message, Retried: all.cfg.Tasks.Clock.Now().UTC()})
	})
}

// Discard deletes the dead letters with some ids, or else all. It returns how many they were.
func (all *Groups) Discard(name string, ids []uint64) (int, error) {
	return all.edit(name, ids, func(letter store.Held, changes *store.HeldChanges) {
		changes.Delete = append(changes.Delete, letter.ID)
	})
}

// edit changes dead letters on disk, all or none, and then tells the group if that runs.
func (all *Groups) edit(name string, ids []uint64, decide func(store.Held, *store.HeldChanges)) (int, error) {
	all.editing.Lock()
	defer all.editing.Unlock()
	g, held := all.named(name), all.cfg.Store.Held(name)
	if err := saveIfRunning(g); err != nil {
		return 0, err
	}
	letters, err := held.DeadByID(ids)
	if err != nil {
		return 0, durable.Unreadable(name, err)
	}
	for _, id := range ids {
		if !slices.ContainsFunc(letters, func(letter store.Held) bool { return letter.ID == id }) {
			return 0, errkind.Invalidf("%q has no dead letter %d; `hedgerow durable dead %s` lists them", name, id, name)
		}
	}
	var changes store.HeldChanges
	for _, letter := range letters {
		decide(letter, &changes)
	}
	if err := held.Change(changes); err != nil {
		return 0, err
	}
	if g != nil {
		g.change(func(q *queue, now time.Time) {
			for _, letter := range letters {
				q.dead, q.deadBytes = q.dead-1, q.deadBytes-letter.Size()
			}
			for _, revived := range changes.Put {
				q.restore(revived, now)
			}
		})
	}
	return len(letters), nil
}

// saveIfRunning puts the dead letters that a group has only in memory on disk. The group may be nil.
func saveIfRunning(g *group) error {
	if g == nil {
		return nil
	}
	return g.claim.Save()
}
