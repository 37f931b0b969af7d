package conformance

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/abe"
	"github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node"
)

const mib = 1 << 20

// An excess is input past a limit of docs/limits.md, and words of its refusal.
type excess struct {
	name, says string
	try        func() error
}

func refuses(t *testing.T, allowed uint64, cases []excess) {
	t.Helper()
	for _, c := range cases {
		var err error
		allocated := fixture.Allocated(func() { err = c.try() })
		if err == nil || !strings.Contains(err.Error(), c.says) || len(err.Error()) > 1500 {
			t.Errorf("%s: got %.300v (%d bytes), want a short error with %q", c.name, err, len(fmt.Sprint(err)), c.says)
		}
		if allocated > allowed {
			t.Errorf("%s: allocated %d bytes, over %d", c.name, allocated, allowed)
		}
	}
}

// given binds an input that is made before allocations are counted.
func given[In, Out any](read func(In) (Out, error), input In) func() error {
	return func() error {
		_, err := read(input)
		return err
	}
}

// numbered joins copies of a format, each with its number.
func numbered(count int, format, separator string) string {
	parts := make([]string, count)
	for i := range parts {
		parts[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(parts, separator)
}

var repeat = strings.Repeat

func TestSchemasPastALimit(t *testing.T) {
	const table = "[types.t.attributes]\n"
	parse := func(source string) func() error { return given(schema.Parse, source) }
	history := &wire.SchemaHistory{Types: []*wire.TypeHistory{{Name: "t"}}}
	for generation := range uint32(1000) {
		history.Generations = append(history.Generations, generation+1)
	}
	changed := must(schema.Load("[types.t]", history))
	refuses(t, 4*mib, []excess{
		{"bytes", "limit is 262144", parse(repeat("#", 8*mib))},
		{"types", "limit is 64", parse(numbered(65, "[types.t%d]", "\n"))},
		{"attributes", "limit is 64", parse(table + numbered(65, `a%d = { type = "boolean", use = "filter" }`, "\n"))},
		{"routed attributes", "limit is 16", parse(table + numbered(17, `a%d = { type = "boolean" }`, "\n"))},
		{"a type's name", "63", parse("[types." + repeat("t", 65) + "]")},
		{"an attribute's name", "64", parse(table + repeat("a", 65) + ` = { type = "boolean" }`)},
		{"cells", "65536", parse(table + `a = { type = "number", min = 0, max = 1e300, step = 1e-300 }`)},
		{"depth", "16", parse(table + `a = { type = "string", match = ["prefix"], depth = 1000000000 }`)},
		{"retention", "a year", parse("[types.t]\nretain = \"9000h\"")},
		{"changes", "1000 times", func() error {
			_, _, err := changed.Change("[types.t]\nretain = \"2h\"", 1001, now)
			return err
		}},
		{"nested tables", "deep", parse(repeat("a={", 2000) + repeat("}", 2000))},
		{"nested arrays", "deep", parse("a=" + repeat("[", 200_000))},
		{"a dotted key", "deep", parse(repeat("a.", 2000) + "a=1")},
		{"a dotted table", "deep", parse("[" + repeat("'a'.", 2000) + "a]")},
		{"tables after texts", "deep", parse("x='''\"'''' # \"\ny=\"\\\"'\"\n" + repeat("a={", 2000))},
		{"a long name over many keys", "longer", parse("[" + repeat("a", 100_000) + "]\n" + numbered(500, "k%d=1", "\n"))},
	})
}

func TestFiltersAndValuesPastALimit(t *testing.T) {
	n := fixture.New(t, "[types.t.attributes]\n"+numbered(12, `a%d = { type = "integer", min = 0, max = 65535, step = 1 }`, "\n")+"\ns = { type = \"string\" }")
	space, all := n.Space("t"), []credentials.Grant{must(credentials.ParseGrant(n.Schema, "t"))}
	plan := func(source string) func() error {
		return given(func(source string) (credentials.Plan, error) {
			e, err := filter.Parse(space.Type, source)
			if err != nil {
				return credentials.Plan{}, err
			}
			return space.Plan(e, all, nil)
		}, source)
	}
	event := func(source string) func() error { return given(space.Type.ReadEvent, []byte(source)) }
	check := func(attributes credentials.Attributes) func() error {
		return func() error { return requirement.CheckAttributes(attributes) }
	}
	refuses(t, 16*mib, []excess{
		{"bytes", "4096", plan(repeat("a0 = 1 or ", mib))},
		{"brackets", "16", plan(repeat("(", 4000))},
		{"alternatives", "256", plan(numbered(12, "(a%[1]d = 1 or s != 'x%[1]d' and a%[1]d = 7)", " and "))},
		{"clauses", "32", plan(numbered(33, "a0 = %[1]d and a1 = %[1]d", " or "))},
		{"credentials", "512", plan("a0 in (" + numbered(513, "%d0", ",") + ")")},
		{"digits", "100", plan("a0 = " + repeat("9", 4000))},
		{"an exponent", "400", plan("a0 < 1e401")},
		{"an event's digits", "100", event(`{"a0":` + repeat("9", mib) + "}")},
		{"an event's exponent", "400", event(`{"a0":1e401}`)},
		{"an event's string", "1024", event(`{"s":"` + repeat("x", mib) + `"}`)},
		{"an event's nesting", "depth", event(`{"x":` + repeat("[", mib))},
		{"a requirement", "4096", given(requirement.Parse, repeat("a = 1 or ", mib))},
		{"values for readers", "32", given(abe.Parse, "a in ("+numbered(33, "%d", ",")+")")},
		{"a member's values", "32", check(credentials.Attributes{"a": strings.Fields(numbered(33, "%d", " "))})},
		{"a member's value", "128", check(credentials.Attributes{"a": {repeat("x", mib)}})},
		{"a member's attribute", "64", check(credentials.Attributes{repeat("a", 65): {"x"}})},
		{"an invite", "copy the whole line", given(client.ParseInvite, "hedgerow1"+repeat("a", mib))},
	})
}

// endless is a reader of one byte.
type endless byte

func (b endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(b)
	}
	return len(p), nil
}

func TestRecordsPastTheLimit(t *testing.T) {
	typ := fixture.New(t, quakesSchema).Space(quakes).Type
	read := func(start string, filler endless, size int64) func() error {
		return func() error {
			for _, err := range (records.Options{}).Read(io.MultiReader(strings.NewReader(start), io.LimitReader(filler, size)), typ) {
				if err != nil {
					return err
				}
			}
			return nil
		}
	}
	// Buffers grow in steps, and the garbage counts.
	refuses(t, 400*mib, []excess{
		{"JSON", "16 MiB", read("{\"mag\":1}\n{\"note\":\"", 'x', 33*mib)},
		{"a row", "MiB", read("mag,note\n1,a\n1,", 'x', 33*mib)},
	})
	refuses(t, 32*mib, []excess{{"cells", "65,536", read("mag,note\n1,a\n1,", ',', 33*mib)}})
	if err := read("mag,note\n1,\"\"\""+repeat(",", 100_000)+"\"\n", '\n', 0)(); err != nil {
		t.Errorf("commas in quotes: %v", err)
	}
}

func TestMessagesPastALimit(t *testing.T) {
	n := newNetwork(t)
	format := func(name string, encoded []byte) func() error {
		return given(func(b []byte) (values, error) { return formats[name](n, b) }, encoded)
	}
	w := n.publisher.Writer(n.epoch, quakes)
	opening, _ := stream(w.Feed())
	data := func(b *wire.Batch) func() error {
		body := &wire.Data{Feed: w.Feed().ID[:], Through: uint64(b.GetCount()), Batches: []*wire.Batch{b}}
		return format("link", append(bytes.Clone(opening), framed(&wire.Frame{Body: &wire.Frame_Data{Data: body}})...))
	}
	// Each takes two bytes, and over a hundred once it is decoded.
	var hollow wire.Batch
	hollow.ProtoReflect().SetUnknown(bytes.Repeat(wire.Marshal(&wire.Batch{Events: []*wire.Event{{}}}), wire.MaxFrame/2-100))
	frame := func(m proto.Message) func() error { return format("link", framed(m)) }
	refuses(t, 8*mib, []excess{
		{"a length", "limit", format("link", binary.AppendUvarint(nil, 1<<60))},
		{"parts", "parts", data(&hollow)},
		{"events in a batch", "limit", data(&wire.Batch{Count: 1 << 31})},
		{"a piece", "oversized", frame(&wire.Frame{Body: &wire.Frame_Piece{Piece: &wire.Piece{Symbols: make([]byte, mib)}}})},
		{"a manifest", "limit", given(coding.ParseManifest, make([]byte, mib))},
		{"a large event", "limit", given(coding.ParseManifest, wire.Marshal(&wire.Manifest{Size: 1 << 60}))},
		{"a record", "limit", format("record", wire.Marshal(&wire.SignedRecord{Record: &wire.Signed{Body: make([]byte, mib)}}))},
		{"a wrap for readers", "limit", format("readers_wrap", make([]byte, mib))},
		{"a wrap for an audience", "bytes", format("audience_wrap", make([]byte, mib))},
		{"an audience", "1001 members", given(func(m []*audience.PublicKey) ([]byte, error) {
			return audience.Wrap(m, nil, make([]byte, audience.SecretSize))
		}, make([]*audience.PublicKey, audience.MaxMembers+1))},
	})
}

func TestSettingsAndCommandsPastALimit(t *testing.T) {
	s, saved := savedSite(t)
	admin := must(keyserver.OpenAdmin(s.path("keyserver")))
	invite := func(name string, grants ...string) func() error {
		return given(func(g keyserver.Grants) (string, error) { return admin.Invite(name, g, 0) }, keyserver.Grants{Subscribe: grants})
	}
	initialize := func(epoch, prefetch time.Duration) func() error {
		return func() error {
			return keyserver.Init(s.path("new"), keyserver.InitOptions{Schema: quakesSchema, Epoch: epoch, Prefetch: prefetch})
		}
	}
	open := func(config node.Config) func() error {
		config.Dir = s.path("new")
		return given(func(c node.Config) (*node.Node, error) { return node.Open(s.ctx, c) }, config)
	}
	partner := func(i byte, trust keyserver.Trust) error {
		home := client.Invite{Network: credentials.Network{i}, Addrs: must(client.ParseInvite(saved.Invite)).Addrs}
		return admin.AddPartner(fmt.Sprint("p", i), home.PartnerToken(), trust)
	}
	for i := range byte(32) {
		check(t, partner(i, keyserver.Trust{}))
	}
	huge := filepath.Join(s.dir, "huge")
	check(t, errors.Join(os.WriteFile(huge, []byte("hedgerow key server backup 1\n"), 0o600), os.Truncate(huge, 1<<30+1)))
	refuses(t, 16*mib, []excess{
		{"a name", "64", invite(repeat("n", mib), quakes)},
		{"grants", "64", invite("n", strings.Split(numbered(65, "quakes: net = 'n%d'", "\n"), "\n")...)},
		{"grants' bytes", "16", invite("n", strings.Split(numbered(20, "quakes: net = '"+repeat("n", 1000)+"%d'", "\n"), "\n")...)},
		{"a short epoch", "a second", initialize(time.Millisecond, 0)},
		{"prefetch", "168", initialize(time.Hour, 169*time.Hour)},
		{"replicas", "8", func() (err error) {
			for i := 0; i < 8 && err == nil; i++ {
				_, err = admin.AddReplica(fmt.Sprint("r", i), 0)
			}
			return err
		}},
		{"partners", "32 partners", func() error { return partner(32, keyserver.Trust{}) }},
		{"a partner's members", "500", func() error { return partner(0, keyserver.Trust{Limit: 501}) }},
		{"a partner's attributes", "32", func() error { return partner(0, keyserver.Trust{Attributes: strings.Fields(numbered(33, "a%d", " "))}) }},
		{"a file of text", "1 MiB", given(input.ReadFile, huge)},
		{"a backup", "1 GiB", given(func(path string) (keyserver.Restored, error) {
			return keyserver.Restore(s.path("new"), path, keyserver.RestoreOptions{})
		}, huge)},
		{"degree", "64", open(node.Config{Degree: 65})},
		{"split", "16", open(node.Config{Split: 17})},
		{"fan-in", "8", open(node.Config{FanIn: 9})},
		{"the log", "MiB", open(node.Config{RetainBytes: 1})},
	})
}
