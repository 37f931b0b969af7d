package store

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
)

const (
	// MaxCursors bounds the durable names of one node.
	MaxCursors = 256
	// MaxTokenCursors bounds those of one token, so that it cannot take them all.
	MaxTokenCursors = 64
	// TokenSeparator joins a token's name to each of its durable names. Neither can contain it.
	TokenSeparator = input.TokenSeparator
	// Version 1 had positions by feed, where version 2 has spans by publisher. Both are read.
	cursorVersion = 2
)

// ErrTooManyCursors refuses a new durable name. No cursor is ever evicted to make room,
// because its subscriber would lose events without being told.
var ErrTooManyCursors = fmt.Errorf("a node keeps at most %d durable names, and %d of one token", MaxCursors, MaxTokenCursors)

// The bucket is made with the first cursor.
var cursorsBucket = []byte("cursors")

// A Cursor is how far a durable subscription has read.
type Cursor struct {
	Type, Filter string
	// Publishers is the requirement on them, if any.
	Publishers string
	// Since is the time from which the subscription first asked for events, if it named one.
	// Saved is when the cursor was written.
	Since, Saved time.Time
	// ReadUpTo is a time before which, as far as is known, the cursor has passed every event. It may be zero.
	ReadUpTo time.Time
	member.Bookmark
}

type savedCursor struct {
	Version    int         `json:"version"`
	Type       string      `json:"type"`
	Filter     string      `json:"filter"`
	Publishers string      `json:"publishers,omitempty"`
	Since      time.Time   `json:"since,omitzero"`
	Saved      time.Time   `json:"saved"`
	ReadUpTo   time.Time   `json:"read_up_to,omitzero"`
	Grants     []byte      `json:"grants,omitempty"`
	Seats      []savedSeat `json:"seats"`
}

type savedSeat struct {
	Dimension int    `json:"dimension"`
	Path      []byte `json:"path"`
	// First marks the seats of Bookmark.FirstSeats.
	First bool `json:"first,omitempty"`
	progress.Saved
}

func encodeCursor(c Cursor) ([]byte, error) {
	saved := savedCursor{
		Version:    cursorVersion,
		Type:       c.Type,
		Filter:     c.Filter,
		Publishers: c.Publishers,
		Since:      c.Since.UTC(),
		Saved:      c.Saved.UTC(),
		ReadUpTo:   c.ReadUpTo.UTC(),
		Grants:     []byte(c.Grants),
	}
	for credential, place := range c.Places {
		seat := savedSeat{Dimension: credential.Dimension, Path: []byte(credential.Path), Saved: place.Save()}
		seat.First = slices.Contains(c.FirstSeats, credential)
		saved.Seats = append(saved.Seats, seat)
	}
	return json.Marshal(saved)
}

func decodeCursor(value []byte) (*Cursor, error) {
	var saved savedCursor
	if err := json.Unmarshal(value, &saved); err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	if saved.Version < 1 || saved.Version > cursorVersion {
		return nil, fmt.Errorf("it has format %d, and this release reads formats up to %d", saved.Version, cursorVersion)
	}
	c := &Cursor{
		Type:       saved.Type,
		Filter:     saved.Filter,
		Publishers: saved.Publishers,
		Since:      saved.Since,
		Saved:      saved.Saved,
		ReadUpTo:   saved.ReadUpTo,
		Bookmark:   member.Bookmark{Places: member.Places{}, Grants: string(saved.Grants), FirstRelease: saved.Version == 1},
	}
	for _, seat := range saved.Seats {
		place, err := seat.Load()
		if err != nil {
			return nil, fmt.Errorf("it is damaged: %w", err)
		}
		credential := credentials.Credential{Dimension: seat.Dimension, Path: string(seat.Path)}
		c.Places[credential] = place
		if seat.First {
			c.FirstSeats = append(c.FirstSeats, credential)
		}
	}
	return c, nil
}

// Cursor returns the cursor of a durable name, or nil if there is none.
func (s *Store) Cursor(name string) (c *Cursor, err error) {
	err = s.db.View(func(tx *bolt.Tx) (err error) {
		if bucket := tx.Bucket(cursorsBucket); bucket != nil {
			if value := bucket.Get([]byte(name)); value != nil {
				c, err = decodeCursor(value)
			}
		}
		return err
	})
	return c, err
}

// CursorNames returns the durable names, in order.
func (s *Store) CursorNames() (names []string, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(cursorsBucket)
		if bucket == nil {
			return nil
		}
		return bucket.ForEach(func(name, _ []byte) error {
			names = append(names, string(name))
			return nil
		})
	})
	return names, err
}

// SaveCursor returns once the cursor is on disk, with the changes to the messages that it has passed unfinished.
func (s *Store) SaveCursor(name string, c Cursor, held HeldChanges) error {
	value, err := encodeCursor(c)
	if err != nil {
		return err
	}
	return s.db.Update(func(tx *bolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists(cursorsBucket)
		if err != nil {
			return err
		}
		if bucket.Get([]byte(name)) == nil && !hasRoomFor(bucket, name) {
			return ErrTooManyCursors
		}
		if err := s.Held(name).apply(tx, held); err != nil {
			return err
		}
		return bucket.Put([]byte(name), value)
	})
}

func hasRoomFor(cursors *bolt.Bucket, name string) bool {
	token, _, ofToken := strings.Cut(name, TokenSeparator)
	all, tokens := 0, 0
	_ = cursors.ForEach(func(other, _ []byte) error {
		if all++; ofToken && strings.HasPrefix(string(other), token+TokenSeparator) {
			tokens++
		}
		return nil
	})
	return all < MaxCursors && tokens < MaxTokenCursors
}

// DeleteCursor deletes a cursor and its held messages, even if they cannot be read, and reports
// whether there was one.
func (s *Store) DeleteCursor(name string) (found bool, err error) {
	err = s.db.Update(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(cursorsBucket)
		found = bucket != nil && bucket.Get([]byte(name)) != nil
		if !found {
			return nil
		}
		if err := s.Held(name).deleteAll(tx); err != nil {
			return err
		}
		return bucket.Delete([]byte(name))
	})
	return found, err
}
