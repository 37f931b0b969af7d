package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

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
	var attributes []string
	cmd := &cobra.Command{
		Use:   "invite NAME",
		Short: "Add a member and print its one-time invite",
		Long: `Add a member, which is one device, and print the token with which it joins.

The token works once and cannot be shown again. Whoever uses it first becomes
the member, so send it privately.

--replace gives a name to a new device, and revokes the device or invite that has
it. The name keeps its grants unless you give some, and likewise its attributes.
The new device may read the same past as the old one. If the name was revoked in
an earlier epoch, the time since then stays closed unless you give --since, and
rules count from when the new device joins.

An administrator with a --scope can list, invite, replace and revoke only members
whose attributes meet it. It sets only the attributes that the scope names, and
gives no grant or role, so its members get just what rules give them.`,
		Example: `  hedgerow keyserver invite sensor-7 --publish 'quakes: net = "ak"'
  hedgerow keyserver invite alice --subscribe 'quakes: mag >= 4.5' --expires 1h > alice.invite
  hedgerow keyserver invite auditor --subscribe quakes --since all
  hedgerow keyserver invite hub-1 --relay
  hedgerow keyserver invite bob --attr role=analyst --attr site=leeds
  hedgerow keyserver invite acme-it --admin --scope 'org = "acme"'
  hedgerow keyserver invite alice --replace`,
		Args: oneMemberName,
		RunE: d.mayRotate(func(cmd *cobra.Command, admin *keyserver.Admin, args []string) (err error) {
			if expires <= 0 {
				return usageError(errors.New("--expires must be above zero, such as 72h"))
			}
			grants.Attributes, err = parseAttributes(attributes)
			if err != nil {
				return err
			}
			token, err := admin.Invite(args[0], grants, expires)
			if err != nil {
				return err
			}
			warnIfLoopbackOnly(cmd, admin)
			if len(grants.Publish)+len(grants.Subscribe)+len(attributes) == 0 && !grants.Relay && !grants.Observer && !grants.Admin && !grants.Replace {
				loggerOf(cmd).Warn("this member may neither publish nor subscribe until `hedgerow keyserver grant` lets it")
			}
			cure := fmt.Sprintf("`hedgerow keyserver invite %q --replace` voids it and prints another", args[0])
			if err := printSecret(cmd, token, cure); err != nil {
				return err
			}
			return cmp.Or(noteEarlierStart(cmd, admin, grants.Since, args[0]), noteLocking(cmd, admin, grants))
		}),
	}
	addGrantFlags(cmd, &grants)
	cmd.Flags().BoolVar(&grants.Relay, "relay", false, "make the member a relay, which forwards every type without reading it")
	cmd.Flags().BoolVar(&grants.Observer, "observer", false, "let the member see the links of nodes that run with --share-links")
	cmd.Flags().BoolVar(&grants.Admin, "admin", false, "make the member an administrator, which runs these commands from afar with --as")
	cmd.Flags().StringVar(&grants.Scope, "scope", "", "limit that administrator to the members whose attributes meet this `condition`")
	cmd.Flags().StringArrayVar(&attributes, "attr", nil, "an attribute of the member, as `K=V`; repeatable, also for one K")
	cmd.Flags().BoolVar(&grants.Replace, "replace", false, "revoke the device or invite that has this name")
	cmd.Flags().DurationVar(&expires, "expires", keyserver.DefaultInviteLife, "how long the invite can be used")
	return cmd
}

func warnIfLoopbackOnly(cmd *cobra.Command, admin *keyserver.Admin) {
	if admin.LoopbackOnly() {
		loggerOf(cmd).Warn("this invite holds only loopback addresses, so it works only on this machine; " +
			"to let others in, give `keyserver init` or `keyserver run` --announce HOST:PORT")
	}
}

func (d *keyserverDir) membersCommand() *cobra.Command {
	var asJSON, onlyRules bool
	cmd := &cobra.Command{
		Use:   "members",
		Short: "List members, their grants, and the rules",
		Example: `  hedgerow keyserver members
  hedgerow keyserver members --json | jq -r '.[] | select(.status == "joined") | .name'
  hedgerow keyserver members --rules --json`,
		Args: cobra.NoArgs,
		RunE: d.administer(func(cmd *cobra.Command, admin *keyserver.Admin, _ []string) error {
			members, err := admin.Members()
			if err != nil {
				return err
			}
			rules, err := admin.Rules()
			if err != nil {
				return err
			}
			held, err := admin.HeldRules()
			if err != nil {
				return err
			}
			list, w := memberList{members, rules, held, time.Now()}, cmd.OutOrStdout()
			switch {
			case asJSON && onlyRules:
				return writeIndented(w, rules)
			case asJSON:
				return writeIndented(w, list.entries())
			case onlyRules && len(rules) == 0:
				fmt.Fprintln(cmd.ErrOrStderr(), "no rules yet; add one with `hedgerow keyserver grant --if EXPR`")
			case onlyRules:
				list.members = nil
			case len(members) == 0:
				fmt.Fprintln(cmd.ErrOrStderr(), "no members yet; add one with `hedgerow keyserver invite NAME`")
			}
			return list.writeTables(w)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	cmd.Flags().BoolVar(&onlyRules, "rules", false, "list only the rules")
	return cmd
}

func writeIndented[T any](w io.Writer, values []T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(values)
}

const minuteLayout = "2006-01-02 15:04 MST"

type memberList struct {
	members []keyserver.Member
	rules   []keyserver.Grant
	// held has the rules of each member, by its name.
	held map[string][]keyserver.Grant
	now  time.Time
}

type memberEntry struct {
	keyserver.Member
	Status keyserver.Status  `json:"status"`
	Rules  []keyserver.Grant `json:"rules,omitempty"`
}

func (l memberList) entries() []memberEntry {
	entries := make([]memberEntry, len(l.members))
	for i, m := range l.members {
		entries[i] = memberEntry{Member: m, Status: m.Status(l.now), Rules: l.held[m.Name]}
	}
	return entries
}

func (l memberList) writeTables(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if len(l.members) > 0 {
		fmt.Fprintln(table, "NAME\tSTATUS\tATTRIBUTES\tID\tGRANT")
	}
	for _, m := range l.entries() {
		var attributes []string
		for _, a := range m.Attributes.Wire() {
			attributes = append(attributes, a.GetName()+"="+a.GetValue())
		}
		who := m.Name + "\t" + m.statusText() + "\t" + display.Printable(cmp.Or(strings.Join(attributes, ", "), "-"))
		for _, row := range l.grantRows(m) {
			fmt.Fprintf(table, "%s\t%s\n", who, row)
			who = "\t\t"
		}
	}
	if len(l.members) > 0 && len(l.rules) > 0 {
		fmt.Fprintln(table)
	}
	if len(l.rules) > 0 {
		fmt.Fprintln(table, "RULE\tIF\tGRANT")
	}
	for _, rule := range l.rules {
		text := l.grantText(rule)
		if len(rule.Partners) > 0 {
			text += " (also for " + strings.Join(slices.Sorted(maps.Keys(rule.Partners)), ", ") + ")"
		}
		fmt.Fprintf(table, "%d\t%s\t%s\n", rule.ID, display.Printable(rule.If), text)
	}
	return table.Flush()
}

func (l memberList) grantRows(m memberEntry) (rows []string) {
	if m.Scope != "" {
		rows = append(rows, "-\tadministrator of "+display.Printable(m.Scope))
	} else if m.Admin {
		rows = append(rows, "-\tadministrator")
	}
	if m.Observer {
		rows = append(rows, "-\tobserver")
	}
	if m.Relay {
		rows = append(rows, "-\trelay")
	}
	for _, g := range m.Grants {
		rows = append(rows, fmt.Sprintf("%d\t%s", g.ID, l.grantText(g)))
	}
	for _, rule := range m.Rules {
		rows = append(rows, fmt.Sprintf("rule %d\t%s", rule.ID, l.grantText(rule)))
	}
	if len(rows) == 0 {
		return []string{"-\tnone"}
	}
	return rows
}

func (l memberList) grantText(g keyserver.Grant) string {
	text := string(g.Action) + " " + display.Printable(g.String())
	switch {
	case g.GivesNothing != "":
		return text + " (gives nothing, as " + display.Printable(g.GivesNothing) + ")"
	case g.ReadsFrom.Equal(keyserver.SinceAll):
		text += " (since all)"
	case g.ReadsFrom.After(g.Since):
		text += " (since " + g.ReadsFrom.Format(minuteLayout) + ", and for as long as it was held before)"
	case !g.ReadsFrom.IsZero():
		text += " (since " + g.ReadsFrom.Format(minuteLayout) + ")"
	}
	switch {
	case g.Until.IsZero():
		return text
	case g.Until.After(l.now):
		return text + " (until " + g.Until.Format(minuteLayout) + ")"
	}
	return text + " (expired " + g.Until.Format(minuteLayout) + ")"
}

func (m memberEntry) statusText() string {
	switch m.Status {
	case keyserver.Joined:
		return "joined " + m.Joined.Format(minuteLayout)
	case keyserver.Invited:
		return "invited until " + m.InviteExpires.Format(minuteLayout)
	case keyserver.Revoked:
		if m.DeviceOnly {
			return "device revoked " + m.Revoked.Format(minuteLayout)
		}
		return "revoked " + m.Revoked.Format(minuteLayout)
	default:
		return "invite expired " + m.InviteExpires.Format(minuteLayout)
	}
}
