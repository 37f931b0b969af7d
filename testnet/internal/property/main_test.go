package property

import (
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }
