package main

import (
	"testing"
)

func TestAnAdministratorWorksBesideItsNodeAndNeverGetsTheMasterKey(t *testing.T) {
	s := newNetwork(t)
	s.member("ops", "--admin")("node").says("ready: ")
	as := func(args ...string) *process {
		return s.start(append(append([]string{"keyserver"}, args...), "--as", "ops")...)
	}
	first, second := as("invite", "alice", "--subscribe", "quakes"), as("invite", "bob", "--relay")
	first.exits(exitDone).prints("hedgerow1")
	second.exits(exitDone).prints("hedgerow1")
	as("revoke", "alise").exits(exitUsage).says(`did you mean "alice"`)
	for _, command := range [][]string{{"backup", "file"}, {"restore", "file"}, {"rekey"}, {"recovery", "new", "file"}, {"replica", "add", "second"}} {
		as(command...).exits(exitDenied).says("the key server's own folder")
	}
	as("members", "--dir", "ks").exits(exitUsage).says("not both")
	s.start("keyserver", "invite", "all", "--admin", "--scope", "", "--dir", "ks").exits(exitUsage).says("--scope is empty")

	s.start("status", "--dir", "ks").exits(exitDone).prints("a new network and a new invite for everyone")
	s.start("keyserver", "backup", "file", "--dir", "ks").exits(exitDone).says("keyserver recovery new")
	as("revoke", "ops").exits(exitDone)
	as("members").exits(exitDenied).says("revoked")
}
