package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

func newKeyserverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "keyserver",
		Short: "Create and run a network's key server, and manage its members",
		Long: `The key server enrols members and issues keys within their grants. It is also
the peer through which members find each other. It never carries events.

The commands that manage members work whether or not it is running. With --as, an
administrator runs them from another machine.`,
		Example: `  hedgerow keyserver init --schema quakes.toml
  hedgerow keyserver invite alice --subscribe 'quakes: mag >= 4.5'
  hedgerow keyserver run`,
	}
	dir := new(keyserverDir)
	dir.addFlags(cmd)
	cmd.AddCommand(dir.initCommand(), dir.runCommand(), dir.inviteCommand(), dir.grantCommand(), dir.membersCommand())
	cmd.AddCommand(dir.ungrantCommand(), dir.attrCommand(), dir.revokeCommand(), dir.rotateCommand())
	cmd.AddCommand(dir.auditCommand(), dir.explainCommand(), dir.backupCommand(), dir.restoreCommand())
	cmd.AddCommand(dir.schemaCommand(), dir.partnerCommand(), dir.replicaCommand())
	cmd.AddCommand(dir.exportCommand(), dir.applyCommand(), dir.recoveryCommand(), dir.rekeyCommand())
	return cmd
}

func (d *keyserverDir) initCommand() *cobra.Command {
	var options keyserver.InitOptions
	var schemaPath string
	cmd := &cobra.Command{
		Use:   "init --schema FILE",
		Short: "Create a network",
		Long: `Create a network's master key and state, and fix the key server's port.

The network stays on this machine unless --listen or --announce says otherwise.`,
		Example: `  hedgerow keyserver init --schema quakes.toml
  hedgerow keyserver init --schema quakes.toml --announce keys.example.org:4100 --epoch 15m --prefetch 12h`,
		Args: cobra.NoArgs,
		RunE: d.run(func(cmd *cobra.Command, dir string, _ []string) (err error) {
			options.Schema, err = readSchemaSource(schemaPath)
			if err != nil {
				return usageError(err)
			}
			if options.Epoch == 0 {
				return usageError(errors.New("--epoch must be at least 1s"))
			}
			if err := keyserver.Init(dir, options); err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "created a network in %s; keep that folder private, and back it up\n"+
				"next: `hedgerow keyserver recovery new FILE`, `hedgerow keyserver invite NAME` and `hedgerow keyserver run`\n", dir)
			return nil
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&schemaPath, "schema", "", "TOML `file` of event types (required)")
	flags.StringArrayVar(&options.Listen, "listen", nil, "`address` to listen on: host:port or a multiaddress; repeatable")
	flags.StringArrayVar(&options.Announce, "announce", nil, "`address` that members dial, if it is another; repeatable")
	flags.DurationVar(&options.Epoch, "epoch", keyserver.DefaultEpoch, "how long keys last before they are renewed")
	flags.DurationVar(&options.Prefetch, "prefetch", 0,
		"how far ahead members fetch keys, and so how long they outlast the key server (default one epoch)")
	return cmd
}

// readSchemaSource checks the schema too, so that an error can name its file.
func readSchemaSource(path string) (string, error) {
	if path == "" {
		return "", errors.New("a network needs a schema; give --schema FILE")
	}
	source, err := input.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("--schema: %w", err)
	}
	if _, err := schema.Parse(source); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return source, nil
}

func (d *keyserverDir) runCommand() *cobra.Command {
	var config keyserver.Config
	var follow followFlags
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Serve the network until stopped",
		Long: `Serve the network until stopped. A line that starts with "ready" appears on
standard error once members can connect.

--listen and --announce replace those given to init, for this run. Invites hold
the addresses of the latest run, and running members are told of a move.

With a token from "replica add", the first run makes an empty folder a replica's.`,
		Example: `  hedgerow keyserver run
  hedgerow keyserver run --listen 0.0.0.0:4100 --announce keys.example.org:4100
  hedgerow keyserver run --http :9470 --tls-cert keys.crt --tls-key keys.key`,
		Args: cobra.NoArgs,
		RunE: d.run(func(cmd *cobra.Command, dir string, _ []string) error {
			config.Dir, config.Log = dir, loggerOf(cmd)
			var err error
			config.Follow, err = follow.read()
			if err != nil {
				return usageError(err)
			}
			server, err := keyserver.Start(cmd.Context(), config)
			if err != nil {
				return err
			}
			announceReady(cmd.ErrOrStderr(), "key server at "+strings.Join(server.Addrs(), " ")+remoteNote(cmd.Context(), dir))
			select {
			case <-cmd.Context().Done():
			case <-server.Done():
			}
			return errors.Join(server.Err(), server.Close())
		}),
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&config.Listen, "listen", nil, "`address` to listen on: host:port or a multiaddress; repeatable")
	flags.StringArrayVar(&config.Announce, "announce", nil, "`address` that members dial, if it is another; repeatable")
	flags.StringVar(&config.HTTP, "http", "127.0.0.1:0", "`address` of the status API, on loopback unless there is TLS or a proxy; empty for none")
	addServingFlags(flags, &config.TLSCert, &config.TLSKey, &config.BehindProxy)
	addClockOffset(flags, &config.Env.Clock)
	flags.BoolVar(&config.MDNS, "mdns", false, "let members that run with --mdns find this server on the LAN")
	follow.addTo(cmd)
	return cmd
}
