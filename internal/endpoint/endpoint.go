// Package endpoint serves HTTP behind a token, and calls what it serves. There is
// always a listener on loopback, which other processes of the same user find through
// a file in the state folder. A second one, for other machines, is optional.
package endpoint

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"net/http"
	"net/netip"
	"strings"
)

const (
	fileName    = "endpoint.json"
	fileVersion = 1
	healthPath  = "/healthz"
	// The proof of a fresh challenge tells the process that wrote the file from
	// one that got its port later, before the token is sent to either.
	challengeHeader = "Hedgerow-Challenge"
	proofHeader     = "Hedgerow-Proof"
	maxErrorBytes   = 64 << 10
)

// Info is the content of endpoint.json.
type Info struct {
	Version int    `json:"version"`
	URL     string `json:"url"`
	// RemoteURL is the address for other machines, if there is one. URL is always on loopback.
	RemoteURL string   `json:"remote_url,omitempty"`
	Token     string   `json:"token"`
	Peer      string   `json:"peer"`
	Addrs     []string `json:"addrs"`
}

func prove(token, challenge string) string {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte(challenge))
	return hex.EncodeToString(mac.Sum(nil))
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

type errorBody struct {
	Error string `json:"error"`
}

// WriteJSON answers with v.
func WriteJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false) // Filters are full of < and >.
	_ = encoder.Encode(v)        // It fails only if the client has gone.
}

// WriteError answers with {"error": "..."}.
func WriteError(w http.ResponseWriter, status int, err error) {
	WriteJSON(w, status, errorBody{err.Error()})
}

// A StatusError is a request's failure, as the server put it.
type StatusError struct {
	Status  int
	Message string
}

func (e *StatusError) Error() string { return e.Message }

// ReadError returns a *StatusError from the body of a response that reports a
// failure, and nil for any other. The caller closes the body.
func ReadError(resp *http.Response) error {
	if resp.StatusCode < http.StatusMultipleChoices {
		return nil
	}
	var body errorBody
	err := json.NewDecoder(io.LimitReader(resp.Body, maxErrorBytes)).Decode(&body)
	if err != nil || body.Error == "" {
		body.Error = "the server answered " + resp.Status
	}
	return &StatusError{Status: resp.StatusCode, Message: body.Error}
}
