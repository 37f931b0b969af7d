package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

// remoteFlags name a node by its URL, in place of a state folder.
type remoteFlags struct {
	url, tokenFile, ca string
	// all are the command's flags, which know whether they were typed.
	all *pflag.FlagSet
}

func (f *remoteFlags) addTo(cmd *cobra.Command) {
	f.all = cmd.Flags()
	f.all.StringVar(&f.url, "url", "", "`URL` of a running node to use in place of --dir, such as https://node.example.org:8443")
	f.all.StringVar(&f.tokenFile, "token-file", "", "`file` that holds the token for --url (default: the token in $HEDGEROW_TOKEN)")
	f.all.StringVar(&f.ca, "ca", "", "PEM `file` of the authorities to trust for --url (default: the system's)")
}

// dial returns a client of the node at --url, or nil if the command is to use a folder.
// It sends nothing, so it never waits.
func (f *remoteFlags) dial() (*api.Client, error) {
	switch {
	case f.url == "" && (f.typed("token-file") || f.typed("ca")):
		return nil, usageError(errors.New("--token-file and --ca are for --url; give that too, in place of any --dir"))
	case f.url == "":
		return nil, nil
	case f.typed("dir"):
		return nil, usageError(errors.New("give --dir or --url, not both"))
	}
	token, err := f.readToken()
	if err != nil {
		return nil, usageError(err)
	}
	client, err := api.Dial(f.url, token, f.ca)
	if err != nil {
		return nil, usageError(err)
	}
	return client, nil
}

func (f *remoteFlags) typed(name string) bool {
	flag := f.all.Lookup(name)
	return flag != nil && wasTyped(flag)
}

// readToken takes the token from a file or the environment. No flag holds it, since ps shows arguments.
func (f *remoteFlags) readToken() (string, error) {
	if f.tokenFile != "" {
		return readToken("--token-file", f.tokenFile)
	}
	if token := strings.TrimSpace(os.Getenv(variableOf("token"))); token != "" {
		return token, nil
	}
	return "", errors.New("--url needs a token, in --token-file or $HEDGEROW_TOKEN; `hedgerow token add` makes one on the node's machine")
}

// noAnswer is the error for a question that ran into inspectTimeout.
func (f *remoteFlags) noAnswer() error {
	if f.url == "" {
		return fmt.Errorf("the process gave no answer in %s", inspectTimeout)
	}
	return fmt.Errorf("%s gave no answer in %s; check the address, and any firewall on the way", f.url, inspectTimeout)
}
