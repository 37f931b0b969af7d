package sim

import (
	"runtime/debug"
	"testing"
)

func TestMain(m *testing.M) {
	// These tests hold little memory and allocate much, so the default would spend a tenth of their time collecting.
	debug.SetGCPercent(400)
	m.Run()
}
