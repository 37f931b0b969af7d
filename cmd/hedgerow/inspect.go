package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

func newTopologyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "topology",
		Short: "Show a node's seats in the trees, and their neighbours",
		Long: `Show a running node's seats in the trees, and their neighbours. A credential is
shown only where this process may know it. An observer's node also shows the
links that others share, and a test network shows all its nodes.

To watch the trees live, open the login URL that "hedgerow status" prints.`,
		Example: `  hedgerow topology --dir alice
  hedgerow topology --format dot | dot -Tsvg > trees.svg`,
	}
	format := cmd.Flags().String("format", "text", "output `format`: text, json or dot")
	writers := map[string]func(report.Topology, io.Writer) error{
		"text": report.Topology.WriteText,
		"dot":  report.Topology.WriteDOT,
		"json": func(t report.Topology, w io.Writer) error { return printJSON(w, t) },
	}
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if writers[*format] == nil {
			return fmt.Errorf("--format is text, json or dot, not %q", *format)
		}
		return nil
	}
	return inspect(cmd, []string{"node", "testnet"}, func(ctx context.Context, client *api.Client) error {
		topology, err := client.Topology(ctx)
		if httpStatus(err) == http.StatusNotFound {
			return usageError(errors.New("a key server has no seats; give a member's folder with --dir"))
		}
		if err != nil {
			return err
		}
		return writers[*format](topology, cmd.OutOrStdout())
	})
}

func printJSON(w io.Writer, v any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}
