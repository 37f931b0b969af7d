package keyserver

import (
	"testing"

	shared "github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

func TestMain(m *testing.M) { shared.Main(m) }
