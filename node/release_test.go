package node_test

import (
	"crypto/ed25519"
	"testing"
	"testing/synctest"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/node"
)

func TestAKeyServerOfTheFirstRelease(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		_, key, err := ed25519.GenerateKey(nil)
		check(t, err)
		old, err := p2p.NewHost(s.env, key, p2p.DefaultListen(nil), nil)
		check(t, err)
		defer old.Close()
		old.SetStreamHandler("/hedgerow/keys/1", func(network.Stream) { t.Error("the old protocol was spoken") })
		synctest.Wait()

		invite := func(name string) node.Config {
			config := s.invite(name, mayRead)
			config.Bootstrap = []string{old.Addrs()[0].String() + "/p2p/" + old.ID().String()}
			return config
		}
		newcomer, enrolled := invite("newcomer"), invite("enrolled")
		check(t, s.open(enrolled).Close())
		running := s.open(invite("running"))
		listen(t, running, levelsFrom(4, 8))
		s.stop()

		for _, config := range []node.Config{newcomer, enrolled} {
			_, err := node.Open(limited(t), config)
			wantError(t, err, p2p.ErrOldRelease, "Upgrading")
		}
		// Only the first of these has saved keys.
		listen(t, running, levelsFrom(4, 8))
		_, err = running.Subscribe(limited(t), readings, "level = 1")
		wantError(t, err, p2p.ErrOldRelease, "Upgrading")
	})
}
