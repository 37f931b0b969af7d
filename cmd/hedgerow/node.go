package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/node"
)

func newNodeCommand() *cobra.Command {
	var flags nodeFlags
	cmd := &cobra.Command{
		Use:   "node",
		Short: "Run a member's node, for pub, sub and the HTTP API to use",
		Long: `Run a member's node until it is stopped. The first run needs an invite; after
that, the state folder holds the membership.

Programs on this machine reach the node over HTTP. Its URL and token are in
endpoint.json, in the state folder. For other machines, give --http an address
that they can reach, with --tls-cert and --tls-key or with --behind-proxy.`,
		Example: `  hedgerow node --dir alice --invite-file alice.invite
  hedgerow node --dir alice --listen 0.0.0.0:4001 --announce alice.example.org:4001
  hedgerow node --dir alice --http :8443 --tls-cert alice.crt --tls-key alice.key`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := flags.config(loggerOf(cmd))
			if err != nil {
				return err
			}
			n, err := node.Open(cmd.Context(), config)
			if err != nil {
				return err
			}
			status := n.Status()
			announceReady(cmd.ErrOrStderr(), status.Name+" is listening on "+strings.Join(status.Addrs, " ")+remoteNote(cmd.Context(), config.Dir))
			select {
			case <-cmd.Context().Done():
				return n.Close()
			case <-n.Done():
				return errors.Join(n.Err(), n.Close())
			}
		},
	}
	flags.addLocalTo(cmd)
	addFaults(cmd, &flags.env)
	return cmd
}

// announceReady prints the line that scripts wait for, whatever the log level.
func announceReady(w io.Writer, detail string) {
	fmt.Fprintln(w, "ready: "+display.Printable(detail))
}

// nodeFlags are the flags of every command that may run a node.
type nodeFlags struct {
	dir, invite, inviteFile, http, routing string
	bootstrap, listen, announce            []string
	partner, home                          string
	degree, split                          int
	shareLinks, mdns, portMap              bool
	redundancy                             float64
	pCoding                                bool
	retainBytes, gossip                    string
	fanIn, fanOut                          int
	tpm, tpmPCRs                           string
	tlsCert, tlsKey                        string
	behindProxy                            bool
	allowOrigins                           []string
	// remote names a node that runs elsewhere, in which case the other flags do nothing.
	remote remoteFlags
	// env is set by hidden flags, for tests.
	env env.Env
	// settings are the flags that only a starting node can heed.
	settings *pflag.FlagSet
}

// addTo is for a command that uses a node, wherever that runs.
func (f *nodeFlags) addTo(cmd *cobra.Command) {
	f.addLocalTo(cmd)
	f.remote.addTo(cmd)
}

// addLocalTo leaves out --url, for a command that needs the state folder.
func (f *nodeFlags) addLocalTo(cmd *cobra.Command) {
	f.settings = pflag.NewFlagSet("node", pflag.ContinueOnError)
	f.settings.StringArrayVar(&f.bootstrap, "bootstrap", nil, "`address` of a bootstrap peer, as host:port or a multiaddress (repeatable)")
	f.settings.StringArrayVar(&f.listen, "listen", nil, "`address` to listen on (repeatable; default loopback, unless the network is beyond it)")
	f.settings.StringArrayVar(&f.announce, "announce", nil, "`address` at which other peers reach this one (repeatable)")
	f.settings.BoolVar(&f.mdns, "mdns", false, "find members and key servers on the LAN, and let them find this node")
	f.settings.BoolVar(&f.portMap, "port-map", false, "ask the router to forward this node's ports, by UPnP or NAT-PMP")
	f.settings.StringVar(&f.http, "http", "127.0.0.1:0", "`address` of the HTTP API, on loopback unless there is TLS or a proxy")
	addServingFlags(f.settings, &f.tlsCert, &f.tlsKey, &f.behindProxy)
	f.settings.StringArrayVar(&f.allowOrigins, "allow-origin", nil, "`origin` of web pages that may call the HTTP API, such as https://app.example.org (repeatable)")
	f.settings.StringVar(&f.routing, "routing", string(node.Multicredential), "routing `mode`: aggregate, multicredential or flood")
	f.settings.IntVar(&f.degree, "degree", 4, "`number` of children with its own credential that a seat takes")
	f.settings.IntVar(&f.split, "split", 1, "`number` of seats, under different parents, to divide each range into")
	f.settings.StringVar(&f.retainBytes, "retain-bytes", "1GiB", "`size` of the log in which a publisher or relay keeps events")
	f.settings.StringVar(&f.gossip, "gossip", string(node.GossipPull), "`form` of recovery from other members: pull, push, push-pull or off")
	f.settings.IntVar(&f.fanIn, "fan-in", 1, "`number` of partners to ask at once for missing events")
	f.settings.IntVar(&f.fanOut, "fan-out", 2, "`number` of partners that push, with --gossip push or push-pull")
	f.settings.Float64Var(&f.redundancy, "redundancy", 0.04, "`share` of extra pieces, from 0 to 1, with which to publish events over 128 KiB")
	f.settings.BoolVar(&f.pCoding, "p-coding", false, "permute the pieces of such events under a key, on top of their encryption")
	f.settings.BoolVar(&f.shareLinks, "share-links", false, "tell observers who this node's parents and children are, but no credential")
	f.settings.StringVar(&f.tpm, "tpm", "", tpmUsage)
	f.settings.StringVar(&f.tpmPCRs, "tpm-pcrs", "", pcrsUsage)

	addClockOffset(f.settings, &f.env.Clock)

	cmd.Flags().AddFlagSet(f.settings)
	cmd.Flags().StringVar(&f.dir, "dir", "", "state `folder` (default $HEDGEROW_DIR, else hedgerow/node in your config folder)")
	cmd.Flags().StringVar(&f.invite, "invite", "", "`token` to join with (default $HEDGEROW_INVITE)")
	cmd.Flags().StringVar(&f.inviteFile, "invite-file", "", "`file` that holds the token, which keeps it out of ps")
	cmd.Flags().StringVar(&f.partner, "partner", "", "partner `token` of a network that trusts the member's own, to join it without an invite")
	cmd.Flags().StringVar(&f.home, "home", "", "the member's `folder` in its own network, for --partner")
}

// givenSettings returns those of the settings that the user typed.
func (f *nodeFlags) givenSettings() []string {
	var given []string
	f.settings.VisitAll(func(flag *pflag.Flag) {
		if wasTyped(flag) {
			given = append(given, "--"+flag.Name)
		}
	})
	return given
}

func (f *nodeFlags) config(log *slog.Logger) (node.Config, error) {
	config := node.Config{
		Bootstrap: f.bootstrap, Listen: f.listen, Announce: f.announce, MDNS: f.mdns, PortMap: f.portMap,
		HTTP: f.http, Routing: node.Routing(f.routing), Degree: f.degree, Split: f.split, ShareLinks: f.shareLinks, Log: log,
		Gossip: node.Gossip(f.gossip), FanIn: f.fanIn, FanOut: f.fanOut, TPM: f.tpm, TPMPCRs: f.tpmPCRs,
		// A Config takes zero for the default, and a negative share for none.
		Redundancy: cmp.Or(f.redundancy, -1), PCoding: f.pCoding,
		Partner: f.partner, Home: f.home, Env: f.env,
		TLSCert: f.tlsCert, TLSKey: f.tlsKey, BehindProxy: f.behindProxy, AllowOrigins: f.allowOrigins,
	}
	recovery := dissemination.Recovery{Form: dissemination.Form(f.gossip), FanIn: f.fanIn, FanOut: f.fanOut}
	retainBytes, err := humanize.ParseBytes(f.retainBytes)
	config.RetainBytes = int64(retainBytes)
	switch {
	case err != nil || config.RetainBytes < 1<<20:
		err = fmt.Errorf("--retain-bytes is a size of at least 1MiB, such as 10GiB, not %.40q", f.retainBytes)
	case f.fanIn < 1 || f.fanOut < 1:
		err = errors.New("--fan-in and --fan-out must be at least 1")
	case recovery.Check() != nil:
		err = recovery.Check()
	case config.Routing.Check() != nil:
		err = fmt.Errorf("--routing: %w", config.Routing.Check())
	case f.split < 1 || f.split > credentials.MaxSplit:
		err = fmt.Errorf("--split is from 1 to %d, not %d", credentials.MaxSplit, f.split)
	case !(f.redundancy >= 0 && f.redundancy <= 1):
		err = fmt.Errorf("--redundancy is from 0 to 1, not %g", f.redundancy)
	case f.degree < 1:
		err = errors.New("--degree must be at least 1")
	case f.http == "":
		err = errors.New("--http needs an address, such as 127.0.0.1:8080")
	default:
		config.Invite, err = f.readInvite()
	}
	if err != nil {
		return node.Config{}, usageError(err)
	}
	config.Dir, err = stateDir(f.dir, "node")
	return config, err
}

func (f *nodeFlags) readInvite() (string, error) {
	if f.partner != "" && f.inviteFile == "" {
		return f.invite, nil // $HEDGEROW_INVITE is for the home network.
	}
	if f.inviteFile == "" {
		return strings.TrimSpace(cmp.Or(f.invite, os.Getenv("HEDGEROW_INVITE"))), nil
	}
	if f.invite != "" {
		return "", errors.New("give --invite or --invite-file, not both")
	}
	return readToken("--invite-file", f.inviteFile)
}

// readToken returns the token in the file that a flag names.
func readToken(flag, path string) (string, error) {
	text, err := input.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("%s: %w", flag, err)
	}
	text = strings.TrimSpace(text)
	if text == "" {
		return "", fmt.Errorf("%s: %s is empty; did the command that wrote it fail?", flag, path)
	}
	return text, nil
}
