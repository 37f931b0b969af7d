package main

import (
	"syscall"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture/swtpm"
)

func TestASealedRelayStartsOnlyOnItsConfiguration(t *testing.T) {
	s := newNetwork(t)
	chip, other := swtpm.Start(t), swtpm.Start(t)
	relay := s.member("relay", "--relay")
	tpm := func(args ...string) *process { return s.start(append([]string{"tpm", "--dir", "relay"}, args...)...) }
	stop := func(p *process) { p.says("ready: ").signal(syscall.SIGTERM).exits(exitDone) }

	tpm("seal", "--tpm", chip.Path).exits(exitUsage).says("holds no identity")
	relay("node", "--tpm-pcrs", "7").exits(exitUsage).says("name the TPM")
	relay("node", "--tpm", chip.Path, "--tpm-pcrs", "24").exits(exitUsage).says("from 0 to 23")
	running := relay("node", "--tpm", chip.Path, "--tpm-pcrs", "7,0").says("ready: ")
	s.start("status", "--dir", "relay").exits(exitDone).prints("PCRs 0,7")
	tpm("unseal").exits(exitFailed).says("another node is running")
	stop(running)

	relay("node", "--tpm-pcrs", "4").exits(exitUsage).says("is sealed to PCRs 0,7")
	relay("node", "--tpm", other.Path).exits(exitFailed).says("another TPM")
	chip.Measure(7, "secure boot is off")
	relay("node").exits(exitFailed).says("PCR 7 was")
	tpm("seal").exits(exitFailed).says("PCR 7 was")
	tpm("unseal").exits(exitFailed).says("PCR 7 was")
	chip.Stop()
	relay("node").exits(exitFailed).says("no TPM answers")

	// A planned upgrade.
	chip.Boot()
	tpm("seal", "--tpm-pcrs", "none").exits(exitDone)
	chip.Measure(0, "new firmware")
	tpm("seal", "--tpm-pcrs", "0,7").exits(exitDone)
	chip.Boot()
	relay("node").exits(exitFailed).says("PCR 0 was")
	chip.Measure(0, "new firmware")

	// A move to another machine. The invite is spent, so this is the same identity.
	tpm("unseal").exits(exitDone)
	chip.Stop()
	stop(relay("node", "--tpm", other.Path))
	other.Stop()
	relay("node").exits(exitFailed).says("no TPM answers")
}
