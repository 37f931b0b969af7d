package conformance

import (
	"crypto/sha256"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/abe"
	"github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	quakes       = "quakes"
	quakesSchema = `[types.quakes.attributes]
mag = { type = "number", min = 0, max = 8, step = 2 }
net = { type = "string" }
place = { type = "string", match = ["prefix", "suffix"], separator = "/", depth = 2, use = "route" }
felt = { type = "boolean", use = "route" }
note = { type = "string", use = "filter" }
`
	strongQuake = `{"mag":5.1,"net":"ak","place":"us/alaska","felt":true}`
	weakQuake   = `{"mag":1.2,"net":"ak"}`
	readerWants = `mag >= 4 and net = "ak"`
	readersOnly = `role = "seismologist"`
	// otherQuake is outside the reader's grants.
	otherQuake = `{"mag":4.7,"net":"ak","note":"b"}`
)

var (
	masterSeed       = sha256.Sum256([]byte("a master seed for tests only"))
	now              = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	readerAttributes = credentials.Attributes{"role": {"seismologist"}}

	// readerGrants are those after the upgrade. The first is served in the grant tree, and the second is plain.
	readerGrants = []string{`mag > 4.7 and net = "ak"`, "mag < 2"}
	// listedGrants are all that the list covers.
	listedGrants = append([]string{
		"mag >= 4",
		`net in ("ak", "ci")`,
		"mag = 5.10",
		`place ends_with "/alaska" and felt != false`,
		`note in ("b", "a") and net != "ci"`,
		`mag != 1.25 and place starts_with "us" and mag between 1 and 6.0`,
	}, readerGrants...)
)

// A network is the one that all vectors belong to.
type network struct {
	*fixture.Network
	space *credentials.Space
	// epoch is of the first release, and upgraded has locks by grant.
	epoch, upgraded   credentials.Epoch
	publisher, reader *fixture.Member

	readerKeys, upgradedKeys *wire.ReaderKeys
	attributeKey             *abe.Key
	audienceKey              *audience.Key
}

// savedKeys are the reader's keys of the first release, which were drawn at random.
type savedKeys struct {
	Filter       string                 `json:"filter"`
	ReaderKeys   blob                   `json:"reader_keys"`
	Attributes   credentials.Attributes `json:"attributes"`
	AttributeKey blob                   `json:"attribute_key"`
}

func newNetwork(t testing.TB) *network {
	n := &network{Network: fixture.New(t, quakesSchema), readerKeys: new(wire.ReaderKeys)}
	n.Issuer = issuer.New(masterSeed)
	n.Authority = n.Issuer.Authority()
	n.space, n.epoch = n.Space(quakes), credentials.Epoch{Slot: n.Calendar.Slot(now), Generation: 2}
	n.publisher, n.reader = n.Member("publisher"), n.Member("reader")
	keys := stored[savedKeys](t, "vectors/keys.json")
	check(t, wire.Unmarshal(keys.ReaderKeys, n.readerKeys))
	n.upgraded = credentials.Epoch{Slot: n.epoch.Slot, Generation: n.epoch.Generation + 1}
	n.Grant(quakes, listedGrants...)
	n.upgradedKeys = n.reader.ReaderKeys(n.upgraded, quakes, "", readerGrants...)
	n.attributeKey = must(abe.ParseKey(keys.AttributeKey))
	n.audienceKey = must(audience.NewKey(n.Authority.Network(), n.reader.Key))
	return n
}
