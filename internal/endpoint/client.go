package endpoint

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	probeTimeout = 5 * time.Second
	maxIdleConns = 64
	// clientIdleTimeout is well below the server's idleTimeout, so that no request is
	// sent on a connection that the server is just closing.
	clientIdleTimeout = 30 * time.Second
)

// ErrNotRunning means that no live process serves a state folder.
var ErrNotRunning = errors.New("nothing is running")

// ErrSilent is the ErrNotRunning of a port that is open, and gives no answer.
var ErrSilent = fmt.Errorf("%w that answers", ErrNotRunning)

// errRestarted is for a process that has taken over the port of the one that a Client found.
var errRestarted = goneError("the process has stopped, and another has its port; run the command again")

// A goneError is an ErrNotRunning in words of its own.
type goneError string

func (e goneError) Error() string { return string(e) }
func (goneError) Unwrap() error   { return ErrNotRunning }

// local is for probes, and for a Client that was not made here. It leaves no connection open.
var local = httpClient(&http.Transport{DisableKeepAlives: true})

// httpClient follows no redirect, and no transport here uses a proxy, so the token goes nowhere else.
func httpClient(transport *http.Transport) *http.Client {
	return &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// reusingTransport keeps connections open between requests, since each acknowledgement is one.
func reusingTransport() *http.Transport {
	return &http.Transport{MaxIdleConnsPerHost: maxIdleConns, IdleConnTimeout: clientIdleTimeout}
}

// A Client calls a process: the one in a state folder (see Connect), or the one at a URL
// (see Dial). It needs no closing, since its idle connections soon close by themselves.
type Client struct {
	Info
	http *http.Client
	// proven is the token that the process has shown that it knows.
	proven string
	// remote is set by Dial.
	remote *remote
}

// Connect finds the process that runs in dir. The error wraps ErrNotRunning if
// there is none, even if a killed one left its endpoint.json behind.
func Connect(ctx context.Context, dir string) (*Client, error) {
	info, err := readInfo(filepath.Join(dir, fileName))
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrNotRunning
	} else if err != nil {
		return nil, err
	} else if err = probe(ctx, info); err == nil {
		return &Client{Info: info, http: httpClient(reusingTransport()), proven: info.Token}, nil
	}
	return nil, cmp.Or(ctx.Err(), fmt.Errorf("%w in %s", err, dir))
}

func readInfo(path string) (Info, error) {
	var info Info
	data, err := os.ReadFile(path)
	if err != nil {
		return info, err
	}
	if err := json.Unmarshal(data, &info); err != nil {
		return info, fmt.Errorf("%s is damaged (%w); delete it and start the process again", path, err)
	}
	if info.Version != fileVersion {
		return info, fmt.Errorf("%s has version %d, not %d; use the hedgerow that wrote it", path, info.Version, fileVersion)
	}
	if u, err := url.Parse(info.URL); err != nil || !isLoopback(u.Hostname()) {
		return info, fmt.Errorf("%s is damaged (%q is not on loopback); delete it and start the process again", path, info.URL)
	}
	return info, nil
}

// probe returns nil if the process that wrote info is there, healthy or not.
func probe(ctx context.Context, info Info) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodHead, info.URL+healthPath, nil)
	if err != nil {
		return ErrNotRunning
	}
	challenge := rand.Text()
	req.Header.Set(challengeHeader, challenge)
	resp, err := local.Do(req)
	if errors.Is(err, context.DeadlineExceeded) {
		return ErrSilent
	} else if err != nil {
		return ErrNotRunning
	}
	defer resp.Body.Close()
	if !equal(resp.Header.Get(proofHeader), prove(info.Token, challenge)) {
		return ErrNotRunning
	}
	return nil
}

// LoginURL returns an address that opens path in a browser. It holds the token.
// A client from Dial has none, since its token lasts and must not be printed.
func (c *Client) LoginURL(path string) string {
	if c.remote != nil {
		return ""
	}
	separator := "?"
	if strings.Contains(path, "?") {
		separator = "&"
	}
	return c.URL + path + separator + "token=" + url.QueryEscape(c.Token)
}

// Do sends a request with the token. A status of failure is not an error here (see
// ReadError), unless it says that the token or the address is wrong.
func (c *Client) Do(ctx context.Context, method, path string, body io.Reader) (*http.Response, error) {
	return c.Send(ctx, method, path, body, nil)
}

// Send is Do with further request headers.
func (c *Client) Send(ctx context.Context, method, path string, body io.Reader, header http.Header) (*http.Response, error) {
	if len(path) > maxHeaderBytes {
		// The server would refuse it before any handler could say why.
		return nil, &StatusError{http.StatusBadRequest, fmt.Sprintf("the arguments are over the limit of %d KiB for a request", maxHeaderBytes>>10)}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.URL+path, body)
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, header)
	req.Header.Set("Authorization", "Bearer "+c.Token)
	if c.remote != nil {
		return c.remote.send(c.http, req)
	}
	resp, err := cmp.Or(c.http, local).Do(req)
	// A process keeps its port across a restart, but not its token.
	if err == nil && c.proven != "" && c.Token == c.proven && refusesToken(resp) {
		_ = resp.Body.Close()
		return nil, errRestarted
	}
	return resp, err
}

func refusesToken(resp *http.Response) bool {
	return resp.StatusCode == http.StatusUnauthorized ||
		resp.StatusCode == http.StatusTooManyRequests && resp.Header.Get("WWW-Authenticate") != ""
}

// GetJSON decodes the answer at path.
func (c *Client) GetJSON(ctx context.Context, path string, into any) error {
	resp, err := c.Do(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if err := ReadError(resp); err != nil {
		return err
	}
	if err := json.NewDecoder(resp.Body).Decode(into); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}
