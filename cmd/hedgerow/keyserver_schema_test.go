package main

import (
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

	const other = "[types.other]"
	change(other, "--retire", "quakes", "--dry-run").exits(exitUsage).says(`(publish quakes) of "alice"`).printed()
	s.start("keyserver", "grant", "alice", "--subscribe", "quakes", "--replace", "--dir", "ks").exits(exitDone)
	change(other, "--retire", "quakes").exits(exitDone).printed("add type other", "retire type quakes")
	alice("pub", "quakes").endInput().exits(exitUsage).says("quakes is retired")
	alice("sub", "quakes").exits(exitUsage).says("quakes is retired")
	alice("sub", "quakes", "--since", "all", "--count", "2").exits(exitDone).
		printed(`{"mag":1,"depth":2}`, `{"mag":3,"depth":6}`)
}
