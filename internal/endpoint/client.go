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

const probeTimeout = 5 * time.Second

// ErrNotRunning means that no live process serves a state folder.
var ErrNotRunning = errors.New("nothing is running")

// ErrSilent is the ErrNotRunning of a port that is open, and gives no answer.
var ErrSilent = fmt.Errorf("%w that answers", ErrNotRunning)

// local uses no proxy and follows no redirect, so the token goes nowhere else.
// It keeps no idle connection, so a Client needs no closing.
var local = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// A Client calls the process that runs in a state folder.
type Client struct{ Info }

// Connect finds the process that runs in dir. The error wraps ErrNotRunning if
// there is none, even if a killed one left its endpoint.json behind.
func Connect(ctx context.Context, dir string) (*Client, error) {
	info, err := readInfo(filepath.Join(dir, fileName))
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrNotRunning
	} else if err != nil {
		return nil, err
	} else if err = probe(ctx, info); err == nil {
		return &Client{info}, nil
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
func (c *Client) LoginURL(path string) string {
	separator := "?"
	if strings.Contains(path, "?") {
		separator = "&"
	}
	return c.URL + path + separator + "token=" + url.QueryEscape(c.Token)
}

// Do sends a request with the token. A status of failure is not an error here:
// see ReadError.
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
	return local.Do(req)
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
