package endpoint

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/oserr"
)

// A remote sends the requests of a client from Dial. Much can go wrong between two
// machines, so it says what did, and what to do next.
type remote struct{ url, caFile string }

func (r *remote) send(client *http.Client, req *http.Request) (*http.Response, error) {
	caller := req.Context()
	ctx, cancel := context.WithCancelCause(caller)
	resp, err := client.Do(req.WithContext(ctx))
	if err != nil {
		cancel(nil)
		if caller.Err() != nil {
			return nil, err
		}
		return nil, r.explain(err)
	}
	resp.Body = &watchedBody{ReadCloser: resp.Body, url: r.url, ctx: ctx, cancel: cancel}
	if err := r.checkAnswer(resp); err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	return resp, nil
}

// checkAnswer returns an error for the answers that do not depend on what was asked.
func (r *remote) checkAnswer(resp *http.Response) error {
	switch {
	case refusesToken(resp):
		return &StatusError{http.StatusUnauthorized, fmt.Sprintf("%s refused the token: %v", r.url, ReadError(resp))}
	case resp.StatusCode >= http.StatusMultipleChoices && resp.StatusCode < http.StatusBadRequest:
		return fmt.Errorf("%s answers with a redirect (%d), which the token must not follow; give --url the node's own address", r.url, resp.StatusCode)
	case resp.StatusCode == http.StatusBadRequest && resp.TLS == nil && !resp.ProtoAtLeast(1, 1):
		// This is how a Go server that expects TLS answers plain HTTP.
		return fmt.Errorf("%s expects TLS; start --url with https://", r.url)
	}
	return nil
}

// explain words the failure of a request. It gives an ErrNotRunning if another try may
// succeed. It never wraps a timeout, which callers would take for one of their own.
func (r *remote) explain(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return r.explainCertificate(unverified.Err)
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok && lookup.IsNotFound {
		return fmt.Errorf("no host is called %s; check --url", lookup.Name)
	}
	step, _ := errors.AsType[*net.OpError](err)
	switch dialing := step != nil && step.Op == "dial"; {
	case errors.Is(err, http.ErrSchemeMismatch):
		return fmt.Errorf("%s does not speak TLS; check the port, and that the node has --tls-cert and --tls-key", r.url)
	case dialing && oserr.IsPeerGone(err):
		return goneError(r.url + " refused the connection; check that the node runs, and that its --http has this address and port")
	case dialing:
		return goneError(fmt.Sprintf("cannot reach %s (%v); check the address, and any firewall on the way", r.url, step.Err))
	}
	return lostConnection(r.url, err)
}

func (r *remote) explainCertificate(err error) error {
	cure := "check the dates of the node's --tls-cert, and this machine's clock"
	if _, wrongName := errors.AsType[x509.HostnameError](err); wrongName {
		cure = "put a name that it lists in --url, or give the node a certificate for this one"
	} else if _, invalid := errors.AsType[x509.CertificateInvalidError](err); !invalid {
		cure = "give --ca the certificate of whoever signed it"
		if r.caFile != "" {
			cure += ", which is not in " + r.caFile
		}
	}
	return fmt.Errorf("the certificate of %s is not trusted (%w); %s", r.url, err, cure)
}

func lostConnection(url string, cause error) error {
	return goneError(fmt.Sprintf("lost the connection to %s (%v); check that the node still runs, and can be reached", url, cause))
}

var errSilence = fmt.Errorf("nothing came for %s", maxSilence)

// A watchedBody fails a read that gets nothing for maxSilence. Pings and TCP would not
// notice a node that has frozen behind a proxy. Only the time inside Read counts, so a
// caller may be as slow as it likes.
type watchedBody struct {
	io.ReadCloser
	url string
	// ctx is the request's, and cancel ends it.
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func (b *watchedBody) Read(p []byte) (int, error) {
	watch := time.AfterFunc(maxSilence, func() { b.cancel(errSilence) })
	n, err := b.ReadCloser.Read(p)
	watch.Stop()
	switch cause := context.Cause(b.ctx); {
	case err == nil, errors.Is(err, io.EOF):
	case errors.Is(cause, errSilence):
		err = lostConnection(b.url, cause)
	case cause == nil:
		err = lostConnection(b.url, err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
