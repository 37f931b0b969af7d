package store

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

func TestACursorOutlivesARestart(t *testing.T) {
	dir := t.TempDir()
	holed := progress.Checkpoint{Time: time.Unix(6, 0).UTC(), Synced: time.Unix(8, 0).UTC(), Unsurveyed: time.Unix(7, 0).UTC()}
	hole := progress.Span{After: progress.Point{Feed: 5, Seq: 2}, Through: progress.Point{Feed: 9, Seq: progress.End}}
	holed.Apply(progress.Move{Publisher: "\x00\xff", Name: "bob", Span: hole, Open: true, Reached: progress.Point{Feed: 9}})
	read := progress.Span{After: progress.Point{Feed: 12}, Through: progress.Point{Feed: 12, Seq: 3}}
	holed.Apply(progress.Move{Publisher: "\x00\xff", Name: "bob", Span: read})
	want := Cursor{Type: "quakes", Filter: "mag >= 4", Since: time.Unix(1, 2).UTC()}
	want.Grants, want.FirstSeats = "\xff\x00", []credentials.Credential{{}}
	want.Places = map[credentials.Credential]progress.Checkpoint{
		{Dimension: 1, Path: "\xff\x00"}: {
			Time: time.Unix(5, 7).UTC(), Streams: map[peer.ID]progress.Stream{}, Positions: map[feed.ID]uint64{{1}: 1<<63 + 1, {2}: 0},
		},
		{}: holed,
	}
	first := open(t, dir)
	check(t, first.SaveCursor("d", want, HeldChanges{}))
	check(t, first.Close())
	if got, err := open(t, dir).Cursor("d"); err != nil || !reflect.DeepEqual(got, &want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestANameOverTheLimitIsRefusedUntilOneIsForgotten(t *testing.T) {
	s := open(t, t.TempDir())
	for i := range MaxCursors {
		check(t, s.SaveCursor(fmt.Sprint(i), Cursor{}, HeldChanges{}))
	}
	if err := s.SaveCursor("more", Cursor{}, HeldChanges{}); !errors.Is(err, ErrTooManyCursors) {
		t.Errorf("got %v", err)
	}
	check(t, s.SaveCursor("0", Cursor{Type: "moved"}, HeldChanges{}))
	for _, want := range []bool{true, false} {
		if found, err := s.DeleteCursor("1"); found != want || err != nil {
			t.Errorf("got %v, %v; want %v", found, err, want)
		}
	}
	check(t, s.SaveCursor("more", Cursor{}, HeldChanges{}))
}

func TestAnUnreadableCursorIsAnErrorAndCanBeForgotten(t *testing.T) {
	s := open(t, t.TempDir())
	for value, want := range map[string]string{
		`{"version":3}`: "format 3",
		`{"version":2,"seats":[{"publishers":[{"unread":[]}]}]}`: "damaged",
		`{"vers`: "damaged",
		`{"version":1,"seats":[{"feeds":[{"id":"AA=="}]}]}`: "damaged",
	} {
		check(t, s.SaveCursor("d", Cursor{}, HeldChanges{}))
		check(t, s.db.Update(func(tx *bolt.Tx) error { return tx.Bucket(cursorsBucket).Put([]byte("d"), []byte(value)) }))
		if _, err := s.Cursor("d"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", value, err)
		}
		if found, err := s.DeleteCursor("d"); !found || err != nil {
			t.Errorf("%s: got %v, %v", value, found, err)
		}
	}
}

func TestOneTokenCannotTakeAllDurableNames(t *testing.T) {
	s := open(t, t.TempDir())
	for i := range MaxTokenCursors {
		check(t, s.SaveCursor(fmt.Sprint("app/", i), Cursor{}, HeldChanges{}))
	}
	if err := s.SaveCursor("app/more", Cursor{}, HeldChanges{}); !errors.Is(err, ErrTooManyCursors) {
		t.Errorf("got %v", err)
	}
	check(t, s.SaveCursor("ap/more", Cursor{}, HeldChanges{}))
	check(t, s.SaveCursor("app", Cursor{}, HeldChanges{}))
}
