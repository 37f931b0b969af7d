package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

func (d *keyserverDir) explainCommand() *cobra.Command {
	var event string
	var asJSON, who bool
	cmd := &cobra.Command{
		Use:   "explain NAME|--who TYPE --event JSON",
		Short: "Say why a member does or does not get an event, or who does",
		Long: `Say whether a member's grants let it read an event and publish it, naming the
grant or rule that does, or the comparison that fails. If the member may read it,
say also from when it may read such events, and how to open more of the past. The
exit status is 0 either way.

With --who in place of NAME, list all who may read the event, each with the grants
and rules that cover it: members, then open invites, then the partners of which
further members could come and read it.

The member's own filter, and a publisher's --readers or --audience, can still
keep an event from a member that may read it.`,
		Example: `  hedgerow keyserver explain alice quakes --event '{"mag": 4.2, "net": "ak"}'
  hedgerow keyserver explain --who quakes --event '{"mag": 4.2, "net": "ak"}'`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case !who:
				return takes("the member's NAME, or --who", "the event's TYPE")(cmd, args)
			case len(args) == 2:
				return errors.New("give a member's NAME or --who, not both")
			}
			return takes("the event's TYPE")(cmd, args)
		},
		RunE: d.administer(func(cmd *cobra.Command, admin *keyserver.Admin, args []string) error {
			if event == "" {
				return usageError(errors.New("give the event as --event JSON"))
			}
			if who {
				return explainWho(cmd, admin, args[0], event, asJSON)
			}
			explanation, err := admin.Explain(args[0], args[1], []byte(event))
			if err != nil {
				return err
			}
			if asJSON {
				return writeJSONLines(cmd.OutOrStdout(), explanation)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), verdictText(args[0], "read", explanation.Subscribe)+
				pastText(args[0], explanation.Past)+verdictText(args[0], "publish", explanation.Publish))
			return err
		}),
	}
	cmd.Flags().BoolVar(&who, "who", false, "list all who may read the event")
	cmd.Flags().Lookup("who").Annotations = map[string][]string{typedOnlyMark: {}}
	cmd.Flags().StringVar(&event, "event", "", "the event, as a `JSON` object (required)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func verdictText(name, verb string, v keyserver.Verdict) string {
	if !v.Allowed {
		verb = "not " + verb
	}
	return withReasons(fmt.Sprintf("%s may %s this event", name, verb), v.Reasons)
}

func pastText(name string, past *keyserver.Past) string {
	switch {
	case past == nil:
		return ""
	case past.From.IsZero():
		return withReasons(name+" may read all such events that are retained", past.Reasons)
	}
	if past.Command != "" {
		past.Reasons = append(past.Reasons, "to open more: "+past.Command)
	}
	return withReasons(name+" may read such events from "+past.From.Format(time.RFC3339)+" on", past.Reasons)
}

func withReasons(claim string, reasons []string) string {
	var text strings.Builder
	text.WriteString(claim + ":\n")
	for _, reason := range reasons {
		fmt.Fprintf(&text, "  %s\n", display.Printable(reason))
	}
	return text.String()
}
