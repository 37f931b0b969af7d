package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

func addGrantFlags(cmd *cobra.Command, grants *keyserver.Grants) {
	flags := cmd.Flags()
	flags.StringArrayVar(&grants.Publish, "publish", nil, "`grant` to publish: TYPE or 'TYPE: FILTER'; repeatable")
	flags.StringArrayVar(&grants.Subscribe, "subscribe", nil, "`grant` to subscribe: TYPE or 'TYPE: FILTER'; repeatable")
}

func oneMemberName(_ *cobra.Command, args []string) error {
	switch {
	case len(args) == 0:
		return errors.New("give the member's NAME")
	case len(args) > 1:
		return fmt.Errorf("unexpected %q after the name; put quotes around a name or a grant with spaces", args[1])
	}
	return nil
}

func (d *keyserverDir) inviteCommand() *cobra.Command {
	var grants keyserver.Grants
	var expires time.Duration
	cmd := &cobra.Command{
		Use:   "invite NAME",
		Short: "Add a member and print its one-time invite",
		Long: `Add a member, which is one device, and print the token with which it joins.

The token works once and cannot be shown again. Whoever uses it first becomes
the member, so send it privately.`,
		Example: `  hedgerow keyserver invite sensor-7 --publish 'quakes: net = "ak"'
  hedgerow keyserver invite alice --subscribe 'quakes: mag >= 4.5' --expires 1h > alice.invite
  hedgerow keyserver invite hub-1 --relay`,
		Args: oneMemberName,
		RunE: d.run(func(cmd *cobra.Command, dir string, args []string) error {
			if expires <= 0 {
				return usageError(errors.New("--expires must be above zero, such as 72h"))
			}
			admin, err := keyserver.OpenAdmin(dir)
			if err != nil {
				return err
			}
			token, err := admin.Invite(args[0], grants, expires)
			if err != nil {
				return err
			}
			log := newLogger(cmd.ErrOrStderr())
			if admin.LoopbackOnly() {
				log.Warn("this invite holds only loopback addresses, so it works only on this machine; " +
					"to let others in, give `keyserver init` or `keyserver run` --announce HOST:PORT")
			}
			if len(grants.Publish)+len(grants.Subscribe) == 0 && !grants.Relay && !grants.Observer {
				log.Warn("this member may neither publish nor subscribe until `hedgerow keyserver grant` lets it")
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), token)
			return err
		}),
	}
	addGrantFlags(cmd, &grants)
	cmd.Flags().BoolVar(&grants.Relay, "relay", false, "make the member a relay, which forwards every type without reading it")
	cmd.Flags().BoolVar(&grants.Observer, "observer", false, "let the member see the links of nodes that run with --share-links")
	cmd.Flags().DurationVar(&expires, "expires", keyserver.DefaultInviteLife, "how long the invite can be used")
	return cmd
}

func (d *keyserverDir) grantCommand() *cobra.Command {
	var grants keyserver.Grants
	cmd := &cobra.Command{
		Use:   "grant NAME",
		Short: "Add to what a member may publish or subscribe to",
		Long: `Add to a member's grants. They apply from its next request for keys.

A grant's filter may name only access attributes, and numbers only in whole
cells. One that keys cannot express exactly is refused, with the nearest that
they can.`,
		Example: `  hedgerow keyserver grant alice --subscribe 'quakes: net in ("ak", "ci")'
  hedgerow keyserver grant sensor-7 --publish quakes`,
		Args: oneMemberName,
		RunE: d.run(func(_ *cobra.Command, dir string, args []string) error {
			admin, err := keyserver.OpenAdmin(dir)
			if err != nil {
				return err
			}
			return admin.Grant(args[0], grants)
		}),
	}
	addGrantFlags(cmd, &grants)
	return cmd
}

func (d *keyserverDir) membersCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "members",
		Short: "List members and their grants",
		Example: `  hedgerow keyserver members
  hedgerow keyserver members --json | jq -r '.[] | select(.status == "joined") | .name'`,
		Args: cobra.NoArgs,
		RunE: d.run(func(cmd *cobra.Command, dir string, _ []string) error {
			admin, err := keyserver.OpenAdmin(dir)
			if err != nil {
				return err
			}
			members, err := admin.Members()
			switch {
			case err != nil:
				return err
			case asJSON:
				return writeMembersJSON(cmd.OutOrStdout(), members, time.Now())
			case len(members) == 0:
				fmt.Fprintln(cmd.ErrOrStderr(), "no members yet; add one with `hedgerow keyserver invite NAME`")
				return nil
			}
			return writeMembersTable(cmd.OutOrStdout(), members, time.Now())
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

func writeMembersJSON(w io.Writer, members []keyserver.Member, now time.Time) error {
	type entry struct {
		keyserver.Member
		Status keyserver.Status `json:"status"`
	}
	entries := make([]entry, len(members))
	for i, m := range members {
		entries[i] = entry{m, m.Status(now)}
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(entries)
}

func writeMembersTable(w io.Writer, members []keyserver.Member, now time.Time) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tSTATUS\tID\tGRANT")
	for _, m := range members {
		who := m.Name + "\t" + memberStatusText(m, now)
		if m.Observer {
			fmt.Fprintf(table, "%s\t-\tobserver\n", who)
			who = "\t"
		}
		if m.Relay {
			fmt.Fprintf(table, "%s\t-\trelay\n", who)
			who = "\t"
		} else if len(m.Grants) == 0 && !m.Observer {
			fmt.Fprintf(table, "%s\t-\tnone\n", who)
		}
		for _, g := range m.Grants {
			text := g.String()
			if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
				text = strconv.Quote(text)
			}
			fmt.Fprintf(table, "%s\t%d\t%s %s\n", who, g.ID, g.Action, text)
			who = "\t"
		}
	}
	return table.Flush()
}

func memberStatusText(m keyserver.Member, now time.Time) string {
	const layout = "2006-01-02 15:04 MST"
	switch m.Status(now) {
	case keyserver.Joined:
		return "joined " + m.Joined.Format(layout)
	case keyserver.Invited:
		return "invited until " + m.InviteExpires.Format(layout)
	default:
		return "invite expired " + m.InviteExpires.Format(layout)
	}
}
