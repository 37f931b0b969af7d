package endpoint

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// origins are those of the web pages that may call the endpoint, as browsers spell them.
type origins []string

func parseOrigins(texts []string) (origins, error) {
	var allowed origins
	for _, text := range texts {
		origin, err := normalOrigin(text)
		if err != nil {
			// Whatever follows a ? or comes before an @ may be a secret.
			shown := text[strings.LastIndexByte(text, '@')+1:]
			shown, _, _ = strings.Cut(shown, "?")
			return nil, fmt.Errorf("cannot allow the origin %.80q: %w", shown, err)
		}
		allowed = append(allowed, origin)
	}
	return allowed, nil
}

// normalOrigin returns an origin as a browser would send it.
func normalOrigin(text string) (string, error) {
	u, err := url.Parse(text)
	switch {
	case strings.Contains(text, "*"):
		return "", errors.New("there are no wildcards; name each origin, such as https://app.example.org")
	case text == "null", err == nil && u.Scheme == "file":
		return "", errors.New("any site can pose as a local file or a sandboxed page; serve the page over HTTP, and allow that origin")
	case err != nil, defaultPorts[u.Scheme] == "", u.Hostname() == "":
		return "", errors.New("write http:// or https://, a host and perhaps a port, such as https://app.example.org")
	case u.User != nil, u.Path != "" && u.Path != "/", strings.ContainsAny(text, "?#"):
		return "", fmt.Errorf("browsers tell only the scheme, host and port of a page; write %s://%s", u.Scheme, u.Host)
	case strings.ContainsFunc(u.Host, func(r rune) bool { return r > unicode.MaxASCII }):
		return "", errors.New("write the host in its xn-- form, as browsers send it")
	}
	host := strings.ToLower(u.Hostname())
	if ip, _ := netip.ParseAddr(host); ip.Is6() {
		host = "[" + ip.String() + "]"
	}
	if u.Port() != "" {
		number, err := strconv.ParseUint(u.Port(), 10, 16)
		if err != nil || number == 0 {
			return "", errors.New("a port is from 1 to 65535")
		}
		if port := strconv.FormatUint(number, 10); port != defaultPorts[u.Scheme] {
			host += ":" + port
		}
	}
	return u.Scheme + "://" + host, nil
}

// share lets the page that sent r read the answer, whatever that will be, if its origin
// is allowed. It never allows credentials, so browsers add no cookie of their own.
func (o origins) share(w http.ResponseWriter, r *http.Request) bool {
	w.Header().Add("Vary", "Origin")
	origin := r.Header.Get("Origin")
	if !slices.Contains(o, origin) {
		return false
	}
	w.Header().Set("Access-Control-Allow-Origin", origin)
	w.Header().Set("Access-Control-Expose-Headers", "Retry-After")
	return true
}

// isPreflight reports whether r is a browser's question about a request that it has yet to send.
func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""
}

func answerPreflight(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Access-Control-Allow-Methods", "GET, HEAD, POST, PUT, DELETE")
	w.Header().Set("Access-Control-Allow-Headers", "Authorization, Content-Type, Idempotency-Key, Last-Event-ID")
	w.Header().Set("Access-Control-Max-Age", "600")
	// Some browsers ask this before a public page may call a private address.
	if r.Header.Get("Access-Control-Request-Private-Network") == "true" {
		w.Header().Set("Access-Control-Allow-Private-Network", "true")
	}
	w.WriteHeader(http.StatusNoContent)
}
