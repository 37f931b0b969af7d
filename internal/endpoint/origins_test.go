package endpoint

import (
	"slices"
	"strings"
	"testing"
)

func TestOriginsAreSpeltAsBrowsersSpellThem(t *testing.T) {
	for text, want := range map[string]string{
		"HTTPS://App.Example.org:443/": "https://app.example.org",
		"http://localhost:80":          "http://localhost",
		"http://localhost:443":         "http://localhost:443",
		"http://[0:0::1]:03000":        "http://[::1]:3000",
	} {
		if got, err := parseOrigins([]string{text}); err != nil || !slices.Equal(got, origins{want}) {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
	for text, words := range map[string]string{
		"*":                           "no wildcards",
		"https://*.example.org":       "no wildcards",
		"null":                        "any site can pose",
		"file:///page.html":           "any site can pose",
		"":                            "write http://",
		"localhost:3000":              "write http://",
		"https://a.example/page":      "write https://a.example",
		"https://a.example?t=secret":  "write https://a.example",
		"https://me:secret@a.example": "write https://a.example",
		"https://a.example:70000":     "a port is",
		"https://bücher.example":      "xn--",
	} {
		_, err := parseOrigins([]string{text})
		wantError(t, err, words)
		if err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("a secret is in: %v", err)
		}
	}
}

func TestOnlyAllowedOriginsCanReadAnswers(t *testing.T) {
	const app, from = "https://app.example", "Origin: https://app.example"
	for _, reach := range []Reach{{}, overTLS(t), behindProxy} {
		reach.AllowOrigins = []string{"http://localhost:3000", app + ":443/"}
		s := start(t, Config{Reach: reach})
		shared := func(status int, request string, headers ...string) answer {
			t.Helper()
			got := s.expect(status, request, append(headers, from, "Sec-Fetch-Site: cross-site")...)
			if h := got.header; h.Get("Access-Control-Allow-Origin") != app || h.Get("Vary") != "Origin" ||
				h.Get("Access-Control-Allow-Credentials") != "" || len(got.cookies) > 0 {
				t.Errorf("%s: got %v", request, h)
			}
			return got
		}
		preflight := shared(204, "OPTIONS /private", "Access-Control-Request-Method: POST")
		for _, name := range []string{"Authorization", "Content-Type", "Idempotency-Key", "Last-Event-ID"} {
			if !strings.Contains(preflight.header.Get("Access-Control-Allow-Headers"), name) {
				t.Errorf("%s is not allowed", name)
			}
		}
		shared(200, "POST /private", s.owner())
		shared(200, "GET /private?token="+s.local.Token)
		cookie := s.ask("GET /debug/?token=" + s.local.Token).cookies[0]
		shared(401, "GET /debug/topology", "Cookie: "+cookie.Name+"="+cookie.Value)
		for range failureBurst {
			shared(401, "GET /private", bearer("wrong"))
		}
		shared(429, "GET /private", bearer("wrong"))

		for _, other := range []string{"http://app.example", "https://app.example:8443", "https://app.example.net", "null"} {
			for _, request := range []string{"OPTIONS /private", "GET /private"} {
				got := s.expect(403, request, "Origin: "+other, s.owner(), "Access-Control-Request-Method: GET")
				if got.header.Get("Access-Control-Allow-Origin") != "" || got.header.Get("Vary") != "Origin" {
					t.Errorf("%s got %v", other, got.header)
				}
			}
		}
	}
}

func TestTheNodesOwnPageIsKnownUnderTLSAndBehindAProxy(t *testing.T) {
	secure := start(t, Config{Reach: overTLS(t)})
	secure.expect(200, "POST /", secure.owner(), "Host: node.example:443", "Origin: https://node.example")
	secure.expect(403, "POST /", secure.owner(), "Host: node.example", "Origin: http://node.example")
	secure.expect(403, "GET /healthz", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: image")

	proxied := start(t, Config{Reach: behindProxy})
	proxied.expect(200, "POST /", proxied.owner(), "Host: node.example", "X-Forwarded-Proto: https", "Origin: https://node.example")
	proxied.expect(403, "POST /", proxied.owner(), "Host: node.example", "X-Forwarded-Proto: https", "Origin: http://node.example")
	// This proxy has put its own idea of the node in Host.
	proxied.expect(200, "POST /", proxied.owner(), "Origin: https://node.example", "Sec-Fetch-Site: same-origin")
	proxied.expect(403, "POST /", proxied.owner(), "Origin: https://other.example", "Sec-Fetch-Site: same-site")
}
