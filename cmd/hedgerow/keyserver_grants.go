package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

// A moment is a flag that takes a date, a time, or a duration from now.
type moment struct {
	at *time.Time
	// ago makes a duration count back from now.
	ago bool
}

func (moment) Type() string   { return "date" }
func (moment) String() string { return "" }

func (m moment) Set(text string) error {
	if d, err := input.ParseDuration(text); err == nil && d > 0 {
		if m.ago {
			d = -d
		}
		*m.at = time.Now().Add(d)
		return nil
	}
	if at, ok := input.ParseDate(text); ok {
		*m.at = at
		return nil
	}
	return errors.New("give a date such as 2031-06-30 (its start, in UTC), a time such as 2031-06-30T17:00:00+02:00, or a duration such as 48h")
}

// A since is a flag that takes a moment in the past, or "all".
type since struct{ moment }

func (s since) Set(text string) error {
	if d, err := input.ParseDuration(text); err == nil && d == 0 {
		*s.at = time.Now()
		return nil
	}
	if text == "all" {
		*s.at = keyserver.SinceAll
		return nil
	}
	if s.moment.Set(text) != nil {
		return errors.New(`give a date such as 2026-01-31 (its start, in UTC), a time such as 2026-01-31T08:00:00+02:00, ` +
			`how long ago such as 48h or 7d, or "all"`)
	}
	return nil
}

// noteLocking tells the operator what publishers will see of new grants, and how much of the past those cannot open.
func noteLocking(cmd *cobra.Command, admin *keyserver.Admin, grants keyserver.Grants) error {
	for _, grant := range grants.Subscribe {
		locking, err := admin.Locking(grant)
		if err != nil {
			return err
		}
		if len(locking.Written) > 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "publishers of %s will see the values that %q gives for %s\n",
				locking.Type, grant, strings.Join(locking.Written, " and "))
		}
		if !grants.Since.IsZero() && grants.Since.Before(locking.From) {
			fmt.Fprintf(cmd.ErrOrStderr(), "events have been locked to the condition of %q only since %s, so --since cannot "+
				"open all the earlier ones; that takes a grant which was in use then, or one of the whole type\n",
				grant, locking.From.Format(time.RFC3339))
		}
	}
	return nil
}

// noteEarlierStart tells the operator if more of the past is open than was asked for. The grants are those of the named
// member, or rules if the name is empty.
func noteEarlierStart(cmd *cobra.Command, admin *keyserver.Admin, asked time.Time, name string) error {
	if asked.IsZero() {
		return nil
	}
	start, err := admin.EpochStart(asked)
	if err != nil {
		return err
	}
	if start.Before(asked) {
		fmt.Fprintf(cmd.ErrOrStderr(), "keys last a whole epoch, so this opens the past from %s on\n",
			start.Format(time.RFC3339))
	}
	grants, err := grantsOrRules(admin, name)
	for _, g := range grants {
		if g.ReadsFrom.Equal(start) && g.Since.Before(start) {
			fmt.Fprintf(cmd.ErrOrStderr(), "%q has been granted since %s, and --since never cuts off time "+
				"during which a grant was held\n", g.String(), g.Since.Format(time.RFC3339))
		}
	}
	return err
}

// grantsOrRules returns a member's own grants, or the rules if the name is empty.
func grantsOrRules(admin *keyserver.Admin, name string) ([]keyserver.Grant, error) {
	if name == "" {
		return admin.Rules()
	}
	members, err := admin.Members()
	for _, m := range members {
		if m.Name == name {
			return m.Grants, nil
		}
	}
	return nil, err
}

func addGrantFlags(cmd *cobra.Command, grants *keyserver.Grants) {
	flags := cmd.Flags()
	flags.StringArrayVar(&grants.Publish, "publish", nil, "`grant` to publish: TYPE or 'TYPE: FILTER'; repeatable")
	flags.StringArrayVar(&grants.Subscribe, "subscribe", nil, "`grant` to subscribe: TYPE or 'TYPE: FILTER'; repeatable")
	flags.Var(since{moment{at: &grants.Since, ago: true}}, "since",
		`let --subscribe read what is retained from then on: a date, an RFC 3339 time, a duration ago or "all"`)
	flags.Lookup("since").Annotations = map[string][]string{typedOnlyMark: {}}
	flags.Var(moment{at: &grants.Until}, "until", "when the grants end: a date (its start, in UTC), an RFC 3339 time or a duration")
}

func parseAttributes(pairs []string) (credentials.Attributes, error) {
	attributes := credentials.Attributes{}
	for _, pair := range pairs {
		name, value, err := requirement.ParseAttribute(pair)
		if err != nil {
			return nil, usageError(err)
		}
		attributes[name] = append(attributes[name], value)
	}
	return attributes, nil
}

// takes checks that each of the named arguments is given, and no more.
func takes(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return errors.New("give " + names[len(args)])
		case len(args) > len(names):
			return fmt.Errorf("unexpected %q; put quotes around an argument with spaces", args[len(names)])
		}
		return nil
	}
}

// memberOrRule checks the arguments of a command in which --if replaces them.
func memberOrRule(forMember cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case !cmd.Flags().Changed("if"):
			return forMember(cmd, args)
		case len(args) > 0:
			return fmt.Errorf("unexpected %q; give a member's NAME or --if, not both, and put quotes around a condition", args[0])
		}
		return nil
	}
}

func (d *keyserverDir) grantCommand() *cobra.Command {
	var grants keyserver.Grants
	var condition string
	cmd := &cobra.Command{
		Use:   "grant NAME|--if EXPR",
		Short: "Add to what a member, or all with some attributes, may publish or subscribe to",
		Long: `Add to a member's grants or, with --if, make a rule: a grant for every member,
present or future, whose attributes meet a condition. A grant that is held
already only takes on the new end date, or loses its own, and any --since.

A grant to subscribe counts from the epoch in which it is made. --since opens what
is retained from the start of an earlier epoch on. With --if, it does so for all
who hold the rule, whenever they join or get their attributes. It never cuts off
time during which the grant was held.

In a rule's grant, $name stands for each member's own values of that attribute. A
member without it gets nothing from the rule. Put single quotes around the grant,
or the shell will take $name for one of its own variables.

A rule reaches the members of a partner network only if its condition names
partner, or --partner names that network. A rule has one end for all who hold it.
Without --replace, that cannot change while a partner is added, nor grow longer
for a partner that --partner leaves out.

Running subscriptions follow at once. For that the keys are rotated if the
change takes anything away, or may widen a subscription.

Any filter can be a grant. Publishers lock each event to the grants that it falls
under, so they see which attributes grants name, the ends of their ranges and the
operands of !=. They see other values only where the command says so.`,
		Example: `  hedgerow keyserver grant alice --subscribe 'quakes: net in ("ak", "ci")'
  hedgerow keyserver grant sensor-7 --publish quakes --until 2031-06-30
  hedgerow keyserver grant alice --subscribe quakes --since 3d
  hedgerow keyserver grant alice --replace --subscribe 'quakes: mag >= 6'
  hedgerow keyserver grant --if 'role = "analyst"' --subscribe quakes
  hedgerow keyserver grant --if 'role = "operator"' --subscribe 'quakes: net = $network'
  hedgerow keyserver grant --if 'role = "analyst"' --partner acme --subscribe 'quakes: mag >= 6'`,
		Args: memberOrRule(oneMemberName),
		RunE: d.mayRotate(func(cmd *cobra.Command, admin *keyserver.Admin, args []string) (err error) {
			var name string
			if len(args) == 0 {
				err = admin.GrantIf(condition, grants)
			} else {
				name = args[0]
				err = admin.Grant(name, grants)
			}
			if err != nil {
				return err
			}
			return cmp.Or(noteEarlierStart(cmd, admin, grants.Since, name), noteLocking(cmd, admin, grants))
		}),
	}
	addGrantFlags(cmd, &grants)
	cmd.Flags().StringVar(&condition, "if", "", "grant to all whose attributes meet this `condition`")
	cmd.Flags().StringArrayVar(&grants.Partners, "partner", nil,
		"let the rule reach the members of the partner with this `name` too; repeatable")
	cmd.Flags().Lookup("partner").Annotations = map[string][]string{typedOnlyMark: {}}
	cmd.Flags().BoolVar(&grants.Replace, "replace", false,
		"remove the member's other grants, or the other rules and partners with this condition")
	return cmd
}

func (d *keyserverDir) ungrantCommand() *cobra.Command {
	var rule string
	cmd := &cobra.Command{
		Use:   "ungrant NAME ID | --if ID",
		Short: "Take a grant from a member, or remove a rule",
		Long: `Take a grant from a member, or remove a rule, and rotate the keys. The command
"members" lists the ids. A running subscription narrows to what is left, or ends
with status 3.`,
		Example: `  hedgerow keyserver ungrant alice 3
  hedgerow keyserver ungrant --if 7`,
		Args: memberOrRule(takes("the member's NAME", "the grant's ID, which `hedgerow keyserver members` lists")),
		RunE: d.mayRotate(func(_ *cobra.Command, admin *keyserver.Admin, args []string) error {
			text := rule
			if len(args) > 0 {
				text = args[1]
			}
			id, err := strconv.ParseUint(text, 10, 64)
			switch {
			case err != nil:
				return usageError(fmt.Errorf("%q is not an id; give the number that `hedgerow keyserver members` lists", text))
			case len(args) == 0:
				return admin.UngrantIf(id)
			}
			return admin.Ungrant(args[0], id)
		}),
	}
	cmd.Flags().StringVar(&rule, "if", "", "remove the rule with this `id`")
	return cmd
}

func (d *keyserverDir) attrCommand() *cobra.Command {
	var unset []string
	cmd := &cobra.Command{
		Use:   "attr NAME [K=V]...",
		Short: "Change a member's attributes",
		Long: `Give each named attribute of a member these values, in place of those it had.
Its other attributes stay. If the member has joined, the keys are rotated, so
that rules and requirements follow at once.`,
		Example: `  hedgerow keyserver attr alice role=analyst role=on_call
  hedgerow keyserver attr alice --unset clearance`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || len(args)+len(unset) == 1 {
				return errors.New("give the member's NAME, then K=V or --unset K")
			}
			return nil
		},
		RunE: d.mayRotate(func(_ *cobra.Command, admin *keyserver.Admin, args []string) error {
			changed, err := parseAttributes(args[1:])
			if err != nil {
				return err
			}
			for _, name := range unset {
				if len(changed[name]) > 0 {
					return usageError(fmt.Errorf("%s is both set and unset; leave one out", name))
				}
				changed[name] = nil
			}
			return admin.SetAttributes(args[0], changed)
		}),
	}
	cmd.Flags().StringArrayVar(&unset, "unset", nil, "remove the attribute with this `name`; repeatable")
	return cmd
}

func (d *keyserverDir) revokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke NAME",
		Short: "End a membership, and rotate the keys",
		Long: `End a membership. The device gets no more keys and is told why, other members
shut it out, and all keys are rotated, prefetched ones too. An invite that has
not been used is void.

The device keeps what it has already received. To give its name and grants to
another, use "invite --replace".`,
		Example: `  hedgerow keyserver revoke alice`,
		Args:    oneMemberName,
		RunE: d.mayRotate(func(cmd *cobra.Command, admin *keyserver.Admin, args []string) error {
			if err := admin.Revoke(args[0]); err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "revoked %q\n", args[0])
			return nil
		}),
	}
}

func (d *keyserverDir) rotateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rotate",
		Short: "Void all keys issued so far",
		Long: `Void all keys issued so far, prefetched ones too. Running members fetch new ones
and lose no events. The master key stays the same.`,
		Example: `  hedgerow keyserver rotate`,
		Args:    cobra.NoArgs,
		RunE:    d.mayRotate(func(_ *cobra.Command, admin *keyserver.Admin, _ []string) error { return admin.Rotate() }),
	}
}
