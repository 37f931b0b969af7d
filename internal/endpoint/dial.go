package endpoint

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	connectTimeout = 10 * time.Second
	// maxSilence is three of the heartbeats that a node sends on a quiet stream.
	maxSilence = 45 * time.Second
)

// Dial returns a client of the process at a URL, which may have the path that a proxy
// serves it under. If caFile is given, only its certificates are trusted; otherwise the
// system's are. Nothing is sent yet, so any error is a fault of the arguments.
func Dial(rawURL, token, caFile string) (*Client, error) {
	base, err := parseBaseURL(rawURL)
	if err != nil {
		return nil, err
	}
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New("the token is not one word of ASCII; give only the line that `hedgerow token add` printed")
	}
	transport := reusingTransport()
	transport.DialContext = (&net.Dialer{
		Timeout:         connectTimeout,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: pingAfter, Interval: pingTimeout / 3, Count: 3},
	}).DialContext
	transport.TLSHandshakeTimeout = connectTimeout
	transport.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	transport.ForceAttemptHTTP2 = true
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout}
	if caFile != "" {
		if transport.TLSClientConfig.RootCAs, err = readAuthorities(caFile); err != nil {
			return nil, fmt.Errorf("--ca: %w", err)
		}
	}
	return &Client{Info: Info{URL: base, Token: token}, http: httpClient(transport), remote: &remote{url: base, caFile: caFile}}, nil
}

// parseBaseURL quotes no more than the host in its errors, since the rest may hold a secret.
func parseBaseURL(text string) (string, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil, defaultPorts[u.Scheme] == "", u.Hostname() == "":
		return "", errors.New("--url is https://, a host and a port, such as https://node.example.org:8443")
	case u.User != nil, strings.ContainsAny(text, "?#"):
		return "", errors.New("--url takes no password, ? or #; put the token in a file for --token-file, or in $HEDGEROW_TOKEN")
	case u.Scheme == "http" && !isLoopback(u.Hostname()):
		return "", fmt.Errorf("--url: the token and the events would travel to %s unencrypted; use https://, or a tunnel to a loopback port", u.Host)
	}
	return strings.TrimRight(u.String(), "/"), nil
}

func readAuthorities(path string) (*x509.CertPool, error) {
	text, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM([]byte(text)) {
		return nil, fmt.Errorf("%s holds no certificate; give that of whoever signed the node's, not a key", path)
	}
	return pool, nil
}
