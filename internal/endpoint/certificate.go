package endpoint

import (
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/input"
)

const (
	// rereadAfter is the least time between two looks at a certificate's files.
	rereadAfter = time.Second
	pemBegin    = "-----BEGIN"
)

// A certificate follows a pair of files. It compares their content, since times and
// sizes miss some of the ways in which files are renewed, such as swapping a link.
type certificate struct {
	certFile, keyFile string
	log               *slog.Logger

	mu              sync.Mutex
	current         *tls.Certificate
	certPEM, keyPEM string
	readAt          time.Time
	// failing is set from a warning until the files are good again.
	failing bool
}

func loadCertificate(certFile, keyFile string, log *slog.Logger) (*certificate, error) {
	c := &certificate{certFile: certFile, keyFile: keyFile, log: log}
	return c, c.read()
}

// get is a tls.Config's GetCertificate.
func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.readAt) >= rereadAfter {
		err := c.read()
		if err != nil && !c.failing {
			c.log.Warn("keeping the old TLS certificate until the files are good again", "error", err)
		}
		c.failing = err != nil
	}
	return c.current, nil
}

// read takes up the files' pair if it is new and whole.
func (c *certificate) read() error {
	c.readAt = time.Now()
	certPEM, err := readPEM(c.certFile)
	if err != nil {
		return fmt.Errorf("the TLS certificate: %w", err)
	}
	keyPEM, err := readPEM(c.keyFile)
	if err != nil {
		return fmt.Errorf("the TLS key: %w", err)
	}
	if certPEM == c.certPEM && keyPEM == c.keyPEM {
		return nil
	}
	if strings.Contains(keyPEM, "ENCRYPTED PRIVATE KEY") || strings.Contains(keyPEM, "4,ENCRYPTED") {
		return fmt.Errorf("the TLS key in %s has a passphrase; save it without one, as `openssl pkey` does", c.keyFile)
	}
	pair, err := tls.X509KeyPair([]byte(certPEM), []byte(keyPEM))
	if err != nil {
		return fmt.Errorf("%s and %s are not a TLS certificate and its key: %w", c.certFile, c.keyFile, err)
	}
	// This is no reason to stop: the process has other work, and the files may yet be renewed.
	if until := pair.Leaf.NotAfter; c.readAt.After(until) {
		c.log.Warn("the TLS certificate has expired, so clients will refuse it", "file", c.certFile, "expired", until)
	} else if c.current != nil {
		c.log.Info("serving a new TLS certificate", "file", c.certFile, "expires", until)
	}
	c.current, c.certPEM, c.keyPEM = &pair, certPEM, keyPEM
	return nil
}

// name returns a host that the certificate is good for, or "".
func (c *certificate) name() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range c.current.Leaf.DNSNames {
		if !strings.Contains(name, "*") && !isLoopback(name) {
			return name
		}
	}
	for _, ip := range c.current.Leaf.IPAddresses {
		if !ip.IsLoopback() {
			return ip.String()
		}
	}
	return ""
}

// readPEM returns a file's text if all its blocks are whole. The standard library
// passes over a broken block, and would serve a chain that is still being written.
func readPEM(path string) (string, error) {
	if strings.Contains(path, pemBegin) {
		// The error from opening such a path would put a key in the log.
		return "", errors.New("give the name of a file, not its content")
	}
	text, err := input.ReadFile(path)
	if err != nil {
		return "", err
	}
	blocks := 0
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		blocks++
	}
	switch begun := strings.Count(text, pemBegin); {
	case begun == 0:
		return "", fmt.Errorf("%s is not in PEM form, which has a line that starts with %s", path, pemBegin)
	case blocks < begun:
		return "", fmt.Errorf("%s is cut short or damaged", path)
	}
	return text, nil
}
