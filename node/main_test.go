package node_test

import (
	"flag"
	"runtime"
	"strconv"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

func TestMain(m *testing.M) {
	// The tests on real sockets spend some time waiting.
	_ = flag.Set("test.parallel", strconv.Itoa(runtime.GOMAXPROCS(0)+4))
	fixture.Main(m)
}
