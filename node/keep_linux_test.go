package node_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// A tinyDisk is a file system of 4 MiB under a node's log.
type tinyDisk struct {
	t   *testing.T
	dir string
}

func mountTinyDisk(t *testing.T, config node.Config) tinyDisk {
	d := tinyDisk{t, filepath.Join(config.Dir, "log")}
	check(t, os.Mkdir(d.dir, 0o700))
	if err := syscall.Mount("tmpfs", d.dir, "tmpfs", 0, "size=4m"); err != nil {
		t.Skipf("a full disk takes a tmpfs, which only root can mount: %v", err)
	}
	t.Cleanup(func() { check(t, syscall.Unmount(d.dir, syscall.MNT_DETACH)) })
	return d
}

func (d tinyDisk) fill() {
	d.t.Helper()
	if err := os.WriteFile(filepath.Join(d.dir, "ballast"), make([]byte, 5<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatalf("filling the disk: %v", err)
	}
}

// fillBut leaves room for so many bytes.
func (d tinyDisk) fillBut(room int64) {
	d.fill()
	ballast := filepath.Join(d.dir, "ballast")
	info, err := os.Stat(ballast)
	check(d.t, err)
	check(d.t, os.Truncate(ballast, info.Size()-room))
}

func (d tinyDisk) free() { check(d.t, os.Remove(filepath.Join(d.dir, "ballast"))) }

func (d tinyDisk) explains(err error) {
	d.t.Helper()
	if err == nil || !strings.Contains(err.Error(), d.dir+": the disk is full; free some space") {
		d.t.Fatalf("got %v", err)
	}
}

func TestAPublishersFullDiskIsAnErrorUntilThereIsRoom(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		since := time.Now()
		config := s.invite("bob", mayWrite)
		disk := mountTinyDisk(t, config)
		pub, refused := newSource(t, s.open(config)), node.Event{Payload: []byte(`{"n": -1}`)}

		disk.fill()
		disk.explains(pub.node.Publish(limited(t), readings, refused))
		disk.free()
		pub.finish()

		disk.fill()
		pub.pad = strings.Repeat("x", 100<<10)
		pub.sendRandom(1)
		disk.explains(pub.node.Flush(limited(t)))
		disk.explains(pub.node.Publish(limited(t), readings, refused))
		disk.explains(errors.New(pub.node.Status().Log.Error))
		disk.free()
		pub.pad = ""
		pub.finish()

		// The event that met the full disk has been written after all.
		check(t, pub.node.Close())
		pub.node = s.open(config)
		sent := pub.finish()
		takes(t, s.latecomer(since), sent)
	})
}

func TestARelayWithAFullDiskForwardsAndStoresLater(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		config := s.invite("relay", testnet.Relay())
		disk, warnings := mountTinyDisk(t, config), watched(&config)
		s.open(config)
		sub, pub := listen(t, s.join("alice", mayRead), everything), newSource(t, s.join("bob", mayWrite))
		pub.finish()
		pub.store()

		disk.fill()
		pub.pad = strings.Repeat("x", 10<<10)
		sub.getsInOrder(pub.finish())
		warnings.await(t, "the disk is full")
		if why := pub.failsToStore(); !strings.Contains(why, "its disk") {
			t.Fatal(why)
		}

		// This confirms all since the last time, so the relay must have gone back.
		disk.free()
		pub.pad = ""
		pub.finish()
		pub.store()
	})
}

// paddedBatchOf returns events that are too large for the free pages of a log's file.
func paddedBatchOf(t *testing.T, count int) ([]reading, []node.Event) {
	all, events := batchOf(t, 0, count)
	for i := range all {
		all[i].Pad = strings.Repeat("x", 5000)
		events[i].Payload, _ = json.Marshal(all[i])
	}
	return all, events
}

func TestEventsWithAKeyDoNotGoOutWhileTheLogLacksThem(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		got, config := listen(t, s.join("alice", mayRead), everything), s.invite("bob", mayWrite)
		disk := mountTinyDisk(t, config)
		all, events := paddedBatchOf(t, 61)
		n, err := node.Open(limited(t), config)
		check(t, err)
		failsOnAFullDisk := func(events []node.Event, key string) {
			t.Helper()
			check(t, n.Flush(limited(t)))
			time.Sleep(time.Second)
			before := got.count()
			disk.fill()
			for range 2 {
				if result, err := n.PublishBatch(limited(t), readings, events, node.IdempotencyKey(key)); err == nil || result.Count() > 0 {
					t.Fatalf("got %+v, %v", result, err)
				}
			}
			if time.Sleep(5 * time.Second); got.count() > before {
				t.Fatalf("%d events have gone out", got.count()-before)
			}
		}
		publishes(t, n, events[:1], 1, 0)

		failsOnAFullDisk(events[1:31], "while it runs")
		disk.free()
		publishes(t, n, events[1:31], 0, 30, node.IdempotencyKey("while it runs"))

		failsOnAFullDisk(events[31:], "after a restart")
		if err := n.Close(); err == nil || !strings.Contains(err.Error(), "same key") {
			t.Errorf("closing gave %v", err)
		}
		disk.free()
		publishes(t, s.open(config), events[31:], 30, 0, node.IdempotencyKey("after a restart"))
		getsJust(got, all)
	})
}

func TestARetryPublishesTheEventsThatAFullDiskHeldBackPastTheirEpoch(t *testing.T) {
	for name, room := range map[string]int64{"no room": 0, "room for some": 600 << 10} {
		t.Run(name, func(t *testing.T) {
			simulateWith(t, keyserver.InitOptions{Epoch: time.Minute}, func(t *testing.T, s *site) {
				got, config := listen(t, s.join("alice", mayRead), everything), s.invite("bob", mayWrite)
				config.RetainBytes = 4 << 20 // The events then take several files, each with a write of its own.
				disk := mountTinyDisk(t, config)
				n, key := s.open(config), node.IdempotencyKey("k")
				all, events := paddedBatchOf(t, 181)
				publishes(t, n, events[:1], 1, 0)
				check(t, n.Flush(limited(t)))
				time.Sleep(time.Second)
				disk.fillBut(room)
				if result, err := n.PublishBatch(limited(t), readings, events[1:], key); err == nil {
					t.Fatalf("got %+v", result)
				}
				time.Sleep(5 * time.Minute)
				wentOut := got.count() - 1
				if (wentOut > 0) != (room > 0) {
					t.Fatalf("%d events have gone out", wentOut)
				}
				disk.free()
				time.Sleep(30 * time.Second)
				publishes(t, n, events[1:], 180-wentOut, wentOut, key)
				publishes(t, n, events[1:], 0, 180, key)
				check(t, n.Flush(limited(t)))
				getsJust(got, all)
			})
		})
	}
}
