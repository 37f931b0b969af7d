package node_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// reply sends an "ack" or a "nak" for some envelopes, in one request.
func (f *httpFixture) reply(verb, group string, envelopes ...api.Envelope) {
	f.Helper()
	var acks []string
	for _, e := range envelopes {
		acks = append(acks, fmt.Sprint(e.Ack))
	}
	f.says(204, "", fmt.Sprintf("POST /v1/durable/%s/%s/%s", group, verb, strings.Join(acks, ",")), "")
}

// groupHas waits until the status of a group has some counts.
func (f *httpFixture) groupHas(name string, workers, unacknowledged, dead int) {
	f.Helper()
	eventually(f.T, func() error {
		status, err := f.client.Status(f.ctx)
		if err != nil || slices.ContainsFunc(status.Durable, func(d report.DurableStatus) bool {
			return d.Name == name && d.Workers == workers && d.Unacknowledged == unacknowledged && d.Dead == dead
		}) {
			return err
		}
		return fmt.Errorf("got %+v; want %s with %d workers, %d unacknowledged and %d dead", status.Durable, name, workers, unacknowledged, dead)
	})
}

// deadLetters checks that a group's dead letters are the events of some JSON Lines.
func (f *httpFixture) deadLetters(group, lines string) (letters []api.Envelope) {
	f.Helper()
	got := ""
	for letter, err := range f.client.DeadLetters(f.ctx, group) {
		f.must(err)
		letters, got = append(letters, letter), got+string(letter.Data)+"\n"
	}
	if got != lines {
		f.Fatalf("the dead letters are\n%swant\n%s", got, lines)
	}
	return letters
}

func TestHTTPWorkers(t *testing.T) {
	f := newHTTPFixture(t)
	f.witness() // This keeps the seats, which each group would otherwise take anew.

	f.run("an acknowledgement covers only its own envelope", func(f *httpFixture) {
		first := f.follow("group=single")
		f.publishLines(quakesWithIDs(1, 2, 3, 4, 5))
		got := first.gets(quakesWithIDs(1, 2, 3, 4, 5), 1)
		f.reply("ack", "single", got[4], got[1])
		f.reply("ack", "single", got[4])
		// A number that nobody was given does not cost its neighbour the acknowledgement.
		f.says(409, "", fmt.Sprintf("POST /v1/durable/single/ack/%d,%d", got[4].Ack+1, got[2].Ack), "")
		first.hangUp()
		f.groupHas("single", 0, 2, 0)
		second := f.follow("group=single")
		f.reply("ack", "single", second.gets(quakesWithIDs(1, 4), 2)...)
		f.groupHas("single", 1, 0, 0)
	})

	f.run("a worker holds no more than max_unacked", func(f *httpFixture) {
		slow := f.follow("group=few&max_unacked=2")
		f.publishLines(quakesWithIDs(1, 2, 3, 4))
		held := slow.gets(quakesWithIDs(1, 2), 1)
		f.groupHas("few", 1, 4, 0)
		f.follow("group=few&max_unacked=1").gets(quakesWithIDs(3), 1)
		f.reply("ack", "few", held[1])
		slow.gets(quakesWithIDs(4), 1)
	})

	for name, accept := range map[string]string{"lines": "application/x-ndjson", "events": "text/event-stream"} {
		f.run("a cut stream of "+name+" gives its events to another worker", func(f *httpFixture) {
			cut := f.follow("group="+name, "Accept", accept)
			f.publishLines(quakesWithIDs(1, 2))
			cut.gets(quakesWithIDs(1, 2), 1)
			other := f.follow("group=" + name)
			cut.hangUp()
			again := other.gets(quakesWithIDs(1, 2), 2)
			// A browser comes back with its last id, which must neither acknowledge anything nor look like a gap.
			back := f.follow("group="+name, "Accept", accept, "Last-Event-ID", cut.lastID)
			f.groupHas(name, 2, 2, 0)
			f.publishLines(quakesWithIDs(3))
			f.reply("ack", name, append(again, back.gets(quakesWithIDs(3), 1)...)...)
			f.groupHas(name, 2, 0, 0)
		})
	}

	f.run("leaving uses no try", func(f *httpFixture) {
		leaver := f.follow("group=leave&max_deliver=1")
		f.publishLines(quakesWithIDs(1, 2))
		leaver.gets(quakesWithIDs(1, 2), 1)
		other := f.follow("group=leave&max_deliver=1")
		f.must(f.client.Leave(f.ctx, "leave", leaver.ready.Worker))
		leaver.next(api.KindError)
		other.gets(quakesWithIDs(1, 2), 1)
		f.groupHas("leave", 1, 2, 0)
	})

	f.run("an event comes again after ack_wait until it is dead", func(f *httpFixture) {
		worker := f.follow("group=silent&ack_wait=50ms&max_deliver=2")
		f.publishLines(quakesWithIDs(1))
		worker.gets(quakesWithIDs(1), 1)
		worker.gets(quakesWithIDs(1), 2)
		f.groupHas("silent", 1, 0, 1)
		if letter := f.deadLetters("silent", quakesWithIDs(1))[0]; letter.Reason != "ack_wait" || letter.Try != 2 {
			f.Errorf("got %+v", letter)
		}
	})

	f.run("dead letters are listed, retried and discarded", func(f *httpFixture) {
		worker := f.follow("group=dead&max_deliver=2")
		f.publishLines(quakesWithIDs(1, 2, 3))
		for try := range 2 {
			f.reply("nak", "dead", worker.gets(quakesWithIDs(1, 2, 3), try+1)...)
		}
		letters := f.deadLetters("dead", quakesWithIDs(1, 2, 3))
		if letter := letters[0]; letter.Reason != "nak" || letter.Try != 2 || letter.Died.IsZero() || letter.Publisher != "alice" {
			f.Errorf("got %+v", letter)
		}
		// None of these may be taken to mean all the letters.
		for _, query := range []string{"ids=1", "id=", "id=x", "id=1;id=2", fmt.Sprint("id=999&id=", letters[0].ID)} {
			f.says(400, "", "DELETE /v1/durable/dead/dead?"+query, "")
		}
		f.says(200, `{"count":1}`, fmt.Sprintf("POST /v1/durable/dead/retry?id=%d&id=%[1]d", letters[1].ID), "")
		f.reply("ack", "dead", worker.gets(quakesWithIDs(2), 1)...)
		f.says(200, `{"count":1}`, fmt.Sprint("DELETE /v1/durable/dead/dead?id=", letters[0].ID), "")
		f.deadLetters("dead", quakesWithIDs(3))

		worker.hangUp()
		f.groupHas("dead", 0, 0, 1)
		f.says(200, `{"count":1}`, "POST /v1/durable/dead/retry", "")
		f.deadLetters("dead", "")
		f.follow("group=dead").gets(quakesWithIDs(3), 1)
	})

	f.run("bad requests say what is wrong", func(f *httpFixture) {
		f.follow("group=taken")
		for query, want := range map[string]string{
			"group=":                   "name",
			"group=a+b":                "letters",
			"group=g&durable=d":        "not both",
			"group=g&latest=mag":       "give one of them",
			"group=g&ack=false":        "leave out ack=false",
			"group=g&ack_wait=0":       "positive duration",
			"group=g&ack_wait=1ms":     "from 50ms",
			"group=g&max_deliver=0":    "from 1",
			"group=g&max_unacked=x":    "from 1",
			"group=g&max_unacked=5000": "4096",
			"max_deliver=3":            "group=NAME",
			"group=taken&filter=mag>6": "filter",
			"group=taken&ordered":      "ordered",
		} {
			f.says(400, want, "GET /v1/subscribe/quakes?"+query, "")
		}
		for _, path := range []string{"ack/1,", "ack/-1", "nak/1.5", "leave/1,2"} {
			f.says(400, "is not the", "POST /v1/durable/taken/"+path, "")
		}
		f.says(409, "no worker", "POST /v1/durable/taken/leave/0", "")
		f.says(409, "", "DELETE /v1/durable/taken", "")
		f.says(404, "", "POST /v1/durable/none/retry", "")

		plain := f.follow("durable=plain&ack=true")
		f.publishLines(quakesWithIDs(1))
		f.says(409, "worker", fmt.Sprint("POST /v1/durable/plain/nak/", plain.gets(quakesWithIDs(1), 0)[0].Ack), "")
	})
}
