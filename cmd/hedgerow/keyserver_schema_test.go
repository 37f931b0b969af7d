package main

import (
	"strings"
	"testing"
)

func TestALiveNetworkGetsANewAttribute(t *testing.T) {
	s := newNetwork(t)
	alice := s.member("alice", fullGrants...)
	all := alice("sub", "quakes", "--count", "2").says("ready: ")
	change := func(source string, flags ...string) *process {
		s.write("next.toml", source)
		return s.start(append([]string{"keyserver", "schema", "next.toml", "--dir", "ks"}, flags...)...)
	}
	const added = "add attribute depth to quakes (integer, route)"
	grown := strings.Replace(testSchema, "mag =", `depth = { type = "integer", min = 0, max = 7, use = "route" }`+"\nmag =", 1)

	change(strings.Replace(grown, "0.5", "1", 1)).exits(exitUsage).says("mag: step would change from 0.5 to 1").printed()
	change(grown, "--dry-run").exits(exitDone).printed(added)
	alice("sub", "quakes", "depth > 4").exits(exitUsage).says(`unknown attribute "depth"`)
	change(grown).exits(exitDone).says("version 2").printed(added)

	deep := alice("sub", "quakes", "depth > 4", "--count", "1").says("ready: ")
	alice("pub", "quakes").send("mag,depth\n1,2\n3,6\n").endInput().exits(exitDone)
	deep.exits(exitDone).printed(`{"mag":3,"depth":6}`)
	all.exits(exitDone).printed(`{"mag":1,"depth":2}`, `{"mag":3,"depth":6}`)
	change(grown).exits(exitDone).says("stays at version 2").printed()
}
