package main

import (
	"strings"
	"testing"
)

func TestAPartnersMemberSubscribesUntilTrustIsWithdrawn(t *testing.T) {
	s := newNetwork(t)
	s.start("keyserver", "init", "--dir", "acme", "--schema", "schema.toml").exits(exitDone)
	s.start("keyserver", "run", "--dir", "acme").says("ready: ")
	admin := func(dir string, args ...string) *process {
		return s.start(append(append([]string{"keyserver"}, args...), "--dir", dir)...)
	}
	output := func(p *process) string { return strings.TrimSpace(p.exits(exitDone).stdout.String()) }
	s.start("node", "--dir", "alice", "--invite", output(admin("acme", "invite", "alice", "--attr", "clearance=secret"))).says("ready: ")
	abroad := []string{"sub", "quakes", "--dir", "abroad", "--home", "alice", "--partner", output(admin("ks", "partner", "token"))}
	s.start(abroad...).exits(exitDenied).says("does not trust")

	admin("ks", "partner", "add", "acme", output(admin("acme", "partner", "token")), "--attr", "clearance").exits(exitDone)
	admin("ks", "grant", "--if", `partner = "acme" and clearance = "secret"`, "--subscribe", "quakes: mag >= 4.5").exits(exitDone)
	sub := s.start(abroad...).says("ready: ")
	s.member("bob", "--publish", "quakes")("pub", "quakes", "-m", `{"mag":3}`, "-m", `{"mag":5}`).exits(exitDone)
	sub.prints(`{"mag":5}`)
	admin("ks", "partner", "ls").exits(exitDone).prints("1 of 100  clearance")
	admin("ks", "members").exits(exitDone).prints("alice@acme")

	admin("ks", "partner", "rm", "acne").exits(exitUsage).says(`did you mean "acme"`)
	admin("ks", "partner", "rm", "acme").exits(exitDone).says("rotated")
	sub.exits(exitDenied).printed(`{"mag":5}`)
}
