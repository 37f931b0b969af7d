package endpoint

import (
	"net/http"
	"net/netip"
	"strings"
)

// facing says who is at the other end of a listener, and so what to believe about a request.
type facing int

const (
	facingLoopback facing = iota
	// facingNetwork is other machines, over TLS.
	facingNetwork
	// facingProxy is plain HTTP from a proxy, whose X-Forwarded headers tell of the client.
	facingProxy
)

// scheme returns that of the URL which the client asked for.
func (f facing) scheme(r *http.Request) string {
	// Each proxy on the way may add to the list, whose first entry is the client's.
	forwarded, _, _ := strings.Cut(r.Header.Get("X-Forwarded-Proto"), ",")
	if f == facingNetwork || f == facingProxy && strings.EqualFold(strings.TrimSpace(forwarded), "https") {
		return "https"
	}
	return "http"
}

// client returns the addresses that count as the sender of r.
func (f facing) client(r *http.Request) netip.Prefix {
	if forwarded := r.Header.Values("X-Forwarded-For"); f == facingProxy && len(forwarded) > 0 {
		// The proxy wrote the last entry. The client may have made up the others.
		list := forwarded[len(forwarded)-1]
		if client := blockOf(strings.TrimSpace(list[strings.LastIndexByte(list, ',')+1:])); client.IsValid() {
			return client
		}
	}
	return blockOf(r.RemoteAddr)
}

// blockOf returns the IPv4 address, or the IPv6 /64, of an address with or without a
// port. One machine usually has a whole /64 to choose from.
func blockOf(text string) netip.Prefix {
	ip, err := netip.ParseAddr(text)
	if err != nil {
		withPort, _ := netip.ParseAddrPort(text)
		ip = withPort.Addr()
	}
	ip = ip.Unmap()
	block, _ := ip.Prefix(min(64, ip.BitLen()))
	return block
}

// fromOtherPage reports whether a browser sent r for a page of another origin,
// which may be just another port. Following a link tells that page nothing.
func (f facing) fromOtherPage(r *http.Request) bool {
	origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
	switch {
	case origin == "":
		return (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document"
	case f != facingLoopback && site != "":
		// A proxy may have changed the Host header, but no page can set this one.
		return site != "same-origin"
	}
	own, err := normalOrigin(f.scheme(r) + "://" + r.Host)
	return err != nil || origin != own
}
