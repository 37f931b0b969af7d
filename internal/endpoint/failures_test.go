package endpoint

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"
)

func TestWrongTokensAreLimitedAndRightOnesNever(t *testing.T) {
	log := new(logbook)
	s := start(t, Config{Reach: overTLS(t), Log: log.logger()})
	for range failureBurst {
		s.expect(401, "GET /private")
		s.expect(401, "GET /private", bearer(s.scrape))
		s.expect(401, "GET /private?token=guess")
	}
	for range 3 {
		// Without a proxy, this header is only the client's own word.
		if got := s.expect(429, "GET /private", bearer("guess"), "X-Forwarded-For: 192.0.2.1"); got.header.Get("Retry-After") != "3" {
			t.Errorf("got %v", got.header)
		}
	}
	s.expect(401, "GET /private")
	s.expect(200, "GET /private", s.owner())
	s.expect(200, "GET /metrics", bearer(s.scrape))
	if log.count("wrong tokens") != 1 || log.count("guess") != 0 {
		t.Errorf("the log has %d warnings and %d tokens", log.count("wrong tokens"), log.count("guess"))
	}
}

func TestBehindAProxyTheClientIsWhomTheProxySaw(t *testing.T) {
	s := start(t, Config{Reach: behindProxy})
	for range failureBurst {
		s.expect(401, "GET /", bearer("guess"), "X-Forwarded-For: 2001:db8:0:1::1")
	}
	s.expect(429, "GET /", bearer("guess"), "X-Forwarded-For: 192.0.2.1, [2001:db8:0:1::2]:1234")
	s.expect(401, "GET /", bearer("guess"), "X-Forwarded-For: 2001:db8:0:2::1")
	s.expect(401, "GET /", bearer("guess"), "X-Forwarded-For: nonsense")
}

func TestFailuresAreForgottenWithTimeAndAtTheTablesLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, client := newFailures(new(logbook).logger()), blockOf("192.0.2.1:80")
		for range failureBurst {
			f.add(client)
		}
		if f.add(blockOf("[::ffff:192.0.2.1]:81")) {
			t.Error("the same address got a new allowance as IPv6")
		}
		time.Sleep(failureInterval + time.Millisecond)
		if !f.add(client) || f.add(client) {
			t.Error("the wait did not earn exactly one more try")
		}
		for i := range maxFailingClients {
			f.add(netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}), 32))
		}
		if f.clients.Len() != maxFailingClients || !f.add(client) {
			t.Errorf("the table has %d clients, or still has the oldest", f.clients.Len())
		}
	})
}
