package p2p

import (
	"bytes"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/record"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const echoProtocol = "/test/echo"

func echo(s network.Stream) {
	defer s.Close()
	_, _ = io.Copy(s, s)
}

func ping(s network.Stream) error {
	return within(patience, s, func() error {
		if _, err := s.Write([]byte{1}); err != nil {
			return err
		}
		_, err := io.ReadFull(s, make([]byte, 1))
		return err
	})
}

func openEcho(t *testing.T, from, to host.Host) (network.Stream, error) {
	t.Helper()
	_, err := Dial(t.Context(), from, parse(t, Addrs(to)...))
	check(t, err)
	return from.NewStream(t.Context(), to.ID(), echoProtocol)
}

func TestMembersMeetAtTheGate(t *testing.T) {
	overBothTransports(t, func(t *testing.T, listen string) {
		a, b := startMember(t, newKey(), listen), startMember(t, newKey(), listen)
		b.gate.Host().SetStreamHandler(echoProtocol, echo)
		s, err := openEcho(t, a.gate.Host(), b)
		check(t, err)
		check(t, ping(s))
		for us, them := range map[*member]*member{a: b, b: a} {
			if m := us.gate.Member(them.ID()); m == nil || m.Peer != them.ID() {
				t.Errorf("member is %v, want %s", m, them.ID())
			}
			if !bytes.Equal(us.gate.Contacts()[them.ID()], them.gate.Contact()) {
				t.Error("the contact was not kept")
			}
		}
	})
}

func TestGateRefusesStrangers(t *testing.T) {
	overBothTransports(t, func(t *testing.T, listen string) {
		stranger, lender := startHost(t, newKey(), listen), startMember(t, newKey(), listen)
		for name, test := range map[string]struct {
			hello *wire.Hello
			want  drops.Reason
		}{
			"no statement":     {&wire.Hello{}, drops.NotMember},
			"foreign":          {&wire.Hello{Statement: statement(abroad, stranger, inAnHour())}, drops.Forged},
			"borrowed":         {&wire.Hello{Statement: lender.statement.Load()}, drops.NotMember},
			"lapsed":           {&wire.Hello{Statement: statement(home, stranger, time.Now().Add(-time.Hour))}, drops.Expired},
			"borrowed contact": {&wire.Hello{Statement: statement(home, stranger, inAnHour()), Contact: lender.gate.Contact()}, drops.Forged},
			"oversized":        {&wire.Hello{Contact: make([]byte, wire.MaxHello)}, drops.Oversized},
		} {
			t.Run(name+" opener", func(t *testing.T) {
				m := startMember(t, newKey(), listen)
				var served atomic.Bool
				m.gate.Host().SetStreamHandler(echoProtocol, func(network.Stream) { served.Store(true) })
				s, err := openEcho(t, stranger, m)
				check(t, err)
				check(t, s.SetDeadline(time.Now().Add(patience)))
				_ = wire.Write(s, test.hello) // the refusal may cut it short
				if answer, _ := io.ReadAll(s); len(answer) > 0 {
					t.Errorf("the stranger was told %d bytes", len(answer))
				}
				m.awaitDrop(t, test.want)
				if served.Load() || m.gate.Member(stranger.ID()) != nil || len(m.gate.Contacts()) > 0 {
					t.Error("the stranger was admitted")
				}
			})
			t.Run(name+" acceptor", func(t *testing.T) {
				m := startMember(t, newKey(), listen)
				stranger.SetStreamHandler(echoProtocol, func(s network.Stream) {
					defer s.Close()
					_ = wire.Write(s, test.hello)
					_, _ = io.Copy(io.Discard, s)
				})
				if _, err := openEcho(t, m.gate.Host(), stranger); err == nil {
					t.Fatal("a stream to the stranger opened")
				}
				m.awaitDrop(t, test.want)
			})
		}
	})
}

func TestRefusedOpenerIsToldWhy(t *testing.T) {
	overBothTransports(t, func(t *testing.T, listen string) {
		a, b := startMember(t, newKey(), listen), startMember(t, newKey(), listen)
		a.statement.Store(statement(abroad, a, inAnHour()))
		b.gate.Host().SetStreamHandler(echoProtocol, echo)
		if _, err := openEcho(t, a.gate.Host(), b); !errors.Is(err, errRefused) {
			t.Errorf("got %v, want %v", err, errRefused)
		}
	})
}

func TestStreamsLastAsLongAsStatementsAreRenewed(t *testing.T) {
	overBothTransports(t, func(t *testing.T, listen string) {
		server := startMember(t, newKey(), listen)
		server.gate.Host().SetStreamHandler(echoProtocol, echo)
		renewing, lapsing := startMember(t, newKey(), listen), startMember(t, newKey(), listen)
		ends := time.Now().Add(refreshAhead - credentials.Grace)
		streams := map[*member]network.Stream{}
		for _, m := range []*member{renewing, lapsing} {
			m.statement.Store(statement(home, m, ends))
			s, err := openEcho(t, m.gate.Host(), server)
			check(t, err)
			streams[m] = s
		}
		renewing.statement.Store(statement(home, renewing, inAnHour()))

		eventually(t, "the new statement is fetched", func() bool { return server.gate.Member(renewing.ID()).Ends.After(time.Now()) })
		check(t, ping(streams[lapsing]))

		server.gate.review(ends.Add(credentials.Grace + time.Second))
		eventually(t, "the lapsed member's stream is reset", func() bool { return ping(streams[lapsing]) != nil })
		server.awaitDrop(t, drops.Expired)
		check(t, ping(streams[renewing]))
	})
}

func TestPanicInAHandlerCostsOnlyItsStream(t *testing.T) {
	a, b := startMember(t, newKey(), loopbackTCP), startMember(t, newKey(), loopbackTCP)
	b.gate.Host().SetStreamHandler(echoProtocol, func(network.Stream) { panic("on purpose") })
	if s, err := openEcho(t, a.gate.Host(), b); err == nil && ping(s) == nil {
		t.Error("the stream survived")
	}
	b.awaitDrop(t, drops.Malformed)
}

func TestLearnKeepsThePeersOwnLatestContact(t *testing.T) {
	m, key := startMember(t, newKey(), loopbackTCP), newKey()
	before, after := startMember(t, key, loopbackTCP), startMember(t, key, loopbackTCP)
	p := after.ID()

	forger, _, err := crypto.GenerateEd25519Key(nil)
	check(t, err)
	envelope, err := record.Seal(peer.PeerRecordFromAddrInfo(peer.AddrInfo{ID: p, Addrs: m.Addrs()}), forger)
	check(t, err)
	forged, err := envelope.Marshal()
	check(t, err)

	for _, contact := range [][]byte{before.gate.Contact(), after.gate.Contact(), before.gate.Contact(), forged, []byte("junk"), nil} {
		m.gate.Learn(p, contact)
	}
	if got := m.Peerstore().Addrs(p); len(got) != 1 || !got[0].Equal(after.Addrs()[0]) {
		t.Errorf("addresses are %v, want %v", got, after.Addrs())
	}
	if got := m.drops.Snapshot()["forged"]; got != 2 {
		t.Errorf("%d forgeries counted, want 2", got)
	}
	if len(m.gate.Contacts()) > 0 {
		t.Error("a peer only heard of counts as met")
	}
}
