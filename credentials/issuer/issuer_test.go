package issuer_test

// The tests of this package take real keys to packages lock, tag and join, and
// skip every check that a node makes first. What they show, mathematics enforces.

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const source = `
[types.quakes.attributes]
mag   = { type = "number", min = 0, max = 6, step = 1 }
depth = { type = "integer", min = 0, max = 3, use = "route" }
net   = { type = "string" }
site  = { type = "string", match = ["prefix", "suffix"], depth = 2 }

[types.notes]
forwarders = "relays"
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A scope is one type of one network in one epoch.
type scope struct {
	issuer *issuer.Issuer
	space  *credentials.Space
	epoch  credentials.Epoch
}

func newScope(seed byte, source, typeName string) scope {
	i := issuer.New([32]byte{seed})
	t := must(must(schema.Parse(source)).Type(typeName))
	return scope{i, credentials.NewSpace(i.Authority().Network(), t), credentials.Epoch{Slot: 7, Generation: 1}}
}

func quakes() scope { return newScope(1, source, "quakes") }

// elsewhere returns scopes whose keys must be useless in quakes().
func elsewhere() map[string]scope {
	lastSlot, lastGeneration := quakes(), quakes()
	lastSlot.epoch.Slot--
	lastGeneration.epoch.Generation--
	renamed := quakes()
	renamed.space.Type.Name = "tremors"
	return map[string]scope{
		"last slot": lastSlot, "last generation": lastGeneration,
		"another type": renamed, "another network": newScope(2, source, "quakes"),
	}
}

func (s scope) reader(member peer.ID, wanted string) *wire.ReaderKeys {
	all := credentials.Grant{Type: s.space.Type, Filter: filter.Combine(filter.And)}
	plan := must(s.space.Plan(must(filter.Parse(s.space.Type, wanted)), []credentials.Grant{all}, nil))
	return s.issuer.Reader(s.space, s.epoch, member, plan)
}

func (s scope) writer() *wire.WriterKeys { return s.issuer.Writer(s.space, s.epoch) }

func (s scope) carried(event string) [][]credentials.Credential {
	return s.space.Carried(must(s.space.Type.ReadEvent([]byte(event))))
}

func TestSecretsFollowFromTheSeed(t *testing.T) {
	if !proto.Equal(quakes().writer(), quakes().writer()) {
		t.Error("one seed gave two sets of keys")
	}
	// A change here locks every running network out of its own keys.
	if got, want := quakes().space.Network.String(), "7ae9ffa006ffb754cb69e9ac758541120d688d8045db1b6e316bb1df850bfe1d"; got != want {
		t.Errorf("network %s, want %s", got, want)
	}
}

func TestClausesShareSeats(t *testing.T) {
	keys := quakes().reader("alice", `net = "ak" and (mag < 1 or depth = 0)`)
	if len(keys.Clauses) != 2 || len(keys.Seats) != 1 || len(keys.Clauses[1].Seats) != 1 || keys.Clauses[1].Seats[0] != 0 {
		t.Errorf("got %d clauses and %d seats", len(keys.Clauses), len(keys.Seats))
	}
}

func BenchmarkReader(b *testing.B) {
	s := quakes()
	for b.Loop() {
		s.reader("alice", `mag >= 1 and net in ("ak", "ci", "hv")`)
	}
}
