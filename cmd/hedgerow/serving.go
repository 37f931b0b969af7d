package main

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
)

// addServingFlags adds the flags that let --http be an address beyond loopback.
func addServingFlags(flags *pflag.FlagSet, tlsCert, tlsKey *string, behindProxy *bool) {
	flags.StringVar(tlsCert, "tls-cert", "", "PEM `file` of the certificate chain with which to serve --http over TLS; it may be renewed meanwhile")
	flags.StringVar(tlsKey, "tls-key", "", "PEM `file` of that certificate's key")
	flags.BoolVar(behindProxy, "behind-proxy", false, "serve --http unencrypted beyond loopback, since a proxy or a private network protects it")
}

// remoteNote returns the end of a ready line, which tells of the address for other machines if there is one.
func remoteNote(ctx context.Context, dir string) string {
	own, err := endpoint.Connect(ctx, dir)
	if err != nil || own.RemoteURL == "" {
		return ""
	}
	return ", with HTTP at " + own.RemoteURL
}
