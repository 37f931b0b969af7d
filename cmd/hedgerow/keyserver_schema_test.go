package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestALiveNetworkGainsAndRetiresAttributesAndTypes(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", fullGrants...)
	all := alice("sub", "quakes", "--count", "2").says("ready: ")
	change := func(source string, flags ...string) *process {
		s.write("next.toml", source)
		return s.start(append([]string{"keyserver", "schema", "next.toml", "--dir", "ks"}, flags...)...)
	}
	const added = "add attribute depth to quakes (integer, route); every subscriber can then learn its cell in each event"
	grown := strings.Replace(testSchema, "mag =", `depth = { type = "integer", min = 0, max = 7, use = "route" }`+"\nmag =", 1)

	change(grown, "--dry-run").exits(exitDone).printed(added)
	alice("sub", "quakes", "depth > 4").exits(exitUsage).says(`unknown attribute "depth"`)
	change(grown).exits(exitDone).says("version 2").printed(added)

	deep := alice("sub", "quakes", "depth > 4", "--count", "1").says("ready: ")
	alice("pub", "quakes").send("mag,depth\n1,2\n3,6\n").endInput().exits(exitDone)
	deep.exits(exitDone).printed(`{"mag":3,"depth":6}`)
	all.exits(exitDone).printed(`{"mag":1,"depth":2}`, `{"mag":3,"depth":6}`)
	change(grown).exits(exitDone).says("stays at version 2").printed()

	change(testSchema).exits(exitUsage).says("--retire quakes.depth").printed()
	change(testSchema, "--retire", "depth").exits(exitDone).says("version 3").printed("retire attribute depth of quakes")
	change(testSchema, "--retire", "depth").exits(exitDone).says("stays at version 3").printed()
	alice("sub", "quakes", "depth > 4").exits(exitUsage).says("depth is retired")
	alice("doctor", "quakes", "depth > 4").exits(exitUsage).prints("depth is retired")
	alice("doctor", "quakes", "depht > 4").exits(exitUsage).prints(`problem:  filter: bad filter: column 1: unknown attribute "depht"`)

	const other = "[types.other]"
	change(other, "--retire", "quakes", "--dry-run").exits(exitUsage).says(`(publish quakes) of "alice"`).printed()
	s.start("keyserver", "grant", "alice", "--subscribe", "quakes", "--replace", "--dir", "ks").exits(exitDone)
	change(other, "--retire", "quakes").exits(exitDone).printed("add type other", "retire type quakes")
	alice("pub", "quakes").endInput().exits(exitUsage).says("quakes is retired")
	alice("sub", "quakes").exits(exitUsage).says("quakes is retired")
	alice("doctor", "quakes").exits(exitUsage).prints("quakes is retired").prints("--since all")
	alice("sub", "quakes", "--since", "all", "--count", "2").exits(exitDone).
		printed(`{"mag":1,"depth":2}`, `{"mag":3,"depth":6}`)
}

func TestARunningPubTypesEachRowByTheSchemaInForce(t *testing.T) {
	for _, how := range []string{"with a node of its own", "attached"} {
		t.Run(how, func(t *testing.T) {
			s := newNetwork(t)
			bob := s.member("bob", "--publish", "quakes")
			if how == "attached" {
				bob("node").says("ready")
			}
			sub := s.member("alice", fullGrants...)("sub", "quakes", "--ordered").says("ready: ")
			pub := bob("pub", "quakes").send("row,mag,Depth,felt\n0,1,0,TRUE\n")
			sub.prints(`{"row":"0","mag":1,"Depth":"0","felt":"TRUE"}`)

			s.write("next.toml", testSchema+`depth = { type = "integer", use = "filter" }`+"\n"+`felt = { type = "boolean" }`)
			change := s.start("keyserver", "schema", "next.toml", "--dir", "ks")
			// Rows keep coming while the schema changes, so that some are read before it and published after.
			rows := 1
			for !strings.Contains(sub.stdout.String(), "true}") {
				var text strings.Builder
				for range 50 {
					fmt.Fprintf(&text, "%d,1,%[1]d,TRUE\n", rows)
					rows++
				}
				pub.send(text.String())
				sub.prints(fmt.Sprintf(`"row":"%d"`, rows-50))
			}
			change.exits(exitDone)
			pub.send("x,1,deep,TRUE\n").endInput().exits(exitFailed).
				says(fmt.Sprintf(`line %d: field "depth"`, rows+2)).says(fmt.Sprintf("1 of %d records", rows+1))

			sub.prints(fmt.Sprintf(`"depth":%d,`, rows-1))
			typed := false
			for i, line := range strings.Fields(sub.stdout.String()) {
				typed = typed || strings.HasSuffix(line, "true}")
				want := fmt.Sprintf(`{"row":"%d","mag":1,"Depth":"%[1]d","felt":"TRUE"}`, i)
				if typed {
					want = fmt.Sprintf(`{"row":"%d","mag":1,"depth":%[1]d,"felt":true}`, i)
				}
				if line != want {
					t.Fatalf("got %s, want %s", line, want)
				}
			}
		})
	}
}
