package main

import (
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

// explainWho prints who may read an event.
func explainWho(cmd *cobra.Command, admin *keyserver.Admin, typ, event string, asJSON bool) error {
	who, err := admin.ExplainWho(typ, []byte(event))
	if err != nil {
		return err
	}
	if asJSON {
		return writeJSONLines(cmd.OutOrStdout(), who)
	}
	if len(who.Members) == 0 {
		fmt.Fprintln(cmd.OutOrStdout(), "no member may read this event")
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	for _, group := range []struct {
		heading string
		readers []keyserver.Reader
	}{
		{"members that may read this event", who.Members},
		{"invited, and may read such events once they join", who.Invited},
		{"partners whose members may come and read it, if their attributes suit", who.Partners},
	} {
		if len(group.readers) > 0 {
			fmt.Fprintf(table, "%s (%d):\n", group.heading, len(group.readers))
		}
		for _, reader := range group.readers {
			name := reader.Name
			for _, g := range reader.Grants {
				fmt.Fprintf(table, "  %s\t%s\n", name, display.Printable(coveringText(g)))
				name = ""
			}
		}
	}
	return table.Flush()
}

func coveringText(g keyserver.Grant) string {
	if g.If == "" {
		return fmt.Sprintf("grant %d (%s)", g.ID, g)
	}
	return fmt.Sprintf("rule %d (if %s then %s)", g.ID, g.If, g)
}
