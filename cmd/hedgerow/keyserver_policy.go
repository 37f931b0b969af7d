package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

func (d *keyserverDir) exportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "export",
		Short: "Print the members, grants and rules as a policy file",
		Long: `Print the members with their attributes and grants, and the rules, as a policy
file for "apply". It holds no secret, so it can be kept under version control.
Revoked members and the members of partners are left out.`,
		Example: `  hedgerow keyserver export > policy.toml`,
		Args:    cobra.NoArgs,
		RunE: d.administer(func(cmd *cobra.Command, admin *keyserver.Admin, _ []string) error {
			source, err := admin.Export()
			if err == nil {
				_, err = io.WriteString(cmd.OutOrStdout(), source)
			}
			return err
		}),
	}
}

func (d *keyserverDir) applyCommand() *cobra.Command {
	var options keyserver.ApplyOptions
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Bring the members, grants and rules into line with a policy file",
		Long: `Give each member in FILE exactly the attributes and grants that it lists, invite
those that are new, and add its rules. All of that is one transaction, with at most
one rotation, and the plan is printed. A mistake is named by its line, and nothing
is applied. Members and rules that FILE lacks are listed, and go only with --prune.

  [members.alice]
  attrs = { org = "acme", role = ["analyst"] }
  subscribe = ["quakes: mag >= 4.5", { grant = "alerts", until = 2031-06-30 }]

  [members.hub]
  relay = true

  [[rules]]
  if = 'role = "analyst"'
  subscribe = ["quakes: net = $org"]`,
		Example: `  hedgerow keyserver apply policy.toml --dry-run
  hedgerow keyserver apply policy.toml --invites ~/invites --prune`,
		Args: takes("the policy FILE"),
		RunE: d.mayRotate(func(cmd *cobra.Command, admin *keyserver.Admin, args []string) error {
			if options.Expires <= 0 {
				return usageError(errors.New("--expires must be above zero, such as 72h"))
			}
			source, err := input.ReadUpTo(args[0], keyserver.MaxPolicyBytes)
			if err != nil {
				return usageError(err)
			}
			plan, err := admin.Apply(source, options)
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			if err := writePlan(cmd.OutOrStdout(), plan); err != nil {
				return err
			}
			reportPlan(cmd, plan, options)
			if len(plan.Invited) > 0 && !options.DryRun {
				warnIfLoopbackOnly(cmd, admin)
			}
			return nil
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&options.DryRun, "dry-run", false, "print the plan, and change nothing")
	flags.BoolVar(&options.Prune, "prune", false, "revoke the members, and remove the rules, that FILE lacks")
	flags.BoolVar(&options.Reinvite, "reinvite", false, "make new invites for the members whose invites have expired or been voided")
	flags.StringVar(&options.Invites, "invites", "", "`folder` that gets each new invite, as NAME.invite")
	flags.DurationVar(&options.Expires, "expires", keyserver.DefaultInviteLife, "how long those invites can be used")
	return cmd
}

func writePlan(w io.Writer, plan keyserver.Plan) error {
	page := statusPage{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	for _, c := range plan.Changes {
		page.row(c.Action, cmp.Or(c.Member, "-"), c.Detail)
	}
	if plan.Rotates {
		page.row("rotate", "-", "once, for all of this")
	}
	for _, what := range plan.Unlisted {
		page.row("keep", "-", what+", which the file lacks")
	}
	return page.Flush()
}

func reportPlan(cmd *cobra.Command, plan keyserver.Plan, options keyserver.ApplyOptions) {
	for _, note := range plan.Notes {
		loggerOf(cmd).Warn(note)
	}
	w := cmd.ErrOrStderr()
	if len(plan.Unlisted) > 0 {
		fmt.Fprintln(w, "what the file lacks has been kept; --prune revokes or removes it")
	}
	switch changes := english.Plural(len(plan.Changes), "change", ""); {
	case len(plan.Changes) == 0:
		fmt.Fprintln(w, "nothing to change")
	case options.DryRun:
		fmt.Fprintf(w, "nothing was changed; without --dry-run this makes %s\n", changes)
	case len(plan.Invited) == 0:
		fmt.Fprintf(w, "applied %s\n", changes)
	default:
		fmt.Fprintf(w, "applied %s, and wrote %s to %s; send each privately, and keep them out of version control\n",
			changes, english.Plural(len(plan.Invited), "invite", ""), options.Invites)
	}
}
