package address

import (
	"net"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
)

func TestPortTakenForUDPAloneIsNotFree(t *testing.T) {
	taken, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	_, port, _ := net.SplitHostPort(taken.LocalAddr().String())
	if tryPort(p2p.DefaultListen(nil), port) == nil {
		t.Error("the port passed for free")
	}
}
