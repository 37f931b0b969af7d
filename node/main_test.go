package node_test

import (
	"flag"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"testing"
)

func TestMain(m *testing.M) {
	// The tests on real sockets spend some time waiting, and all of them wait for the disk.
	_ = flag.Set("test.parallel", strconv.Itoa(runtime.GOMAXPROCS(0)+4))
	// Hosts start and stop all the time, so at the usual setting collection is a good part of the CPU.
	debug.SetGCPercent(300)
	os.Exit(m.Run())
}
