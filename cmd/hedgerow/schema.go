package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

func newSchemaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "schema",
		Short: "Propose event types, and look at the network's",
		Example: `  hedgerow schema infer weather weather.csv > weather.toml
  hedgerow schema show --dir alice`,
	}
	cmd.AddCommand(newInferCommand(), newShowSchemaCommand())
	return cmd
}

func newShowSchemaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show",
		Short: "Print the schema of a node or key server",
		Long: `Print the network's schema, from a node's or a key server's folder. A stopped
node gives the one that it last had.`,
		Example: `  hedgerow schema show --dir alice
  hedgerow schema show --json | jq '.types | keys'`,
		Args: cobra.NoArgs,
	}
	dir := cmd.Flags().String("dir", "", "state `folder` of a node or key server (default $HEDGEROW_DIR, else in your config folder)")
	var remote remoteFlags
	remote.addTo(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print JSON, with the defaults filled in, instead of TOML")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		described, err := findSchema(cmd.Context(), &remote, *dir)
		if errors.Is(err, context.DeadlineExceeded) {
			return remote.noAnswer()
		} else if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), described)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.TrimRight(described.Source, "\r\n"))
		return err
	}
	return cmd
}

// findSchema asks a running process, or else reads the folder.
func findSchema(ctx context.Context, remote *remoteFlags, flagValue string) (api.Schema, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	switch client, err := remote.dial(); {
	case err != nil:
		return api.Schema{}, err
	case client != nil:
		return client.Schema(ctx)
	}
	roles := []string{"node", "keyserver"}
	client, absent := findRunning(ctx, flagValue, roles)
	if errors.Is(absent, context.DeadlineExceeded) {
		return api.Schema{}, absent
	}
	if absent == nil {
		return client.Schema(ctx)
	}
	for _, role := range roles {
		dir, err := stateDir(flagValue, role)
		if err != nil {
			return api.Schema{}, err
		}
		source, err := node.SavedSchema(node.Config{Dir: dir})
		if err == nil && source == "" {
			source, err = keyserver.SavedSchema(dir)
		}
		if err != nil {
			return api.Schema{}, err
		}
		if source != "" {
			s, err := schema.Parse(source)
			if err != nil {
				return api.Schema{}, fmt.Errorf("the schema in %s: %w", dir, err)
			}
			return api.SchemaOf(s), nil
		}
	}
	return api.Schema{}, absent
}
