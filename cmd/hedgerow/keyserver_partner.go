package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

func (d *keyserverDir) partnerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "partner",
		Short: "Let the members of another network join this one",
		Long: `Trust another network to say who its members are. They then join this one
with the identity they have and no invite, appear as MEMBER@PARTNER, and get what
the "grant --if" rules that name the partner give them. Trust goes one way.`,
		Example: `  hedgerow keyserver partner token
  hedgerow keyserver partner add acme "$(cat acme.token)" --attr clearance
  hedgerow keyserver grant --if 'partner = "acme" and clearance = "secret"' --subscribe quakes`,
	}
	cmd.AddCommand(d.partnerTokenCommand(), d.partnerAddCommand(), d.partnerListCommand(), d.partnerRemoveCommand())
	return cmd
}

func (d *keyserverDir) partnerTokenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "token",
		Short: "Print this network's public token",
		Long: `Print this network's fingerprint and addresses as one word. It holds no secret.
An operator who is to trust this network gives it to "partner add". A member of a
network that this one trusts gives it to --partner.`,
		Example: `  hedgerow keyserver partner token > ours.token`,
		Args:    cobra.NoArgs,
		RunE: d.administer(func(cmd *cobra.Command, admin *keyserver.Admin, _ []string) error {
			token, err := admin.PartnerToken()
			if err != nil {
				return err
			}
			if admin.LoopbackOnly() {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning: the token holds only loopback addresses, so only nodes on this machine can join by it")
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), token)
			return err
		}),
	}
}

func (d *keyserverDir) partnerAddCommand() *cobra.Command {
	var trust keyserver.Trust
	cmd := &cobra.Command{
		Use:   "add NAME TOKEN",
		Short: "Trust a network, or change how far it is trusted",
		Long: `Trust the network of TOKEN for the attributes that --attr names. Its members have
only those here, and partner=NAME. A rule reaches them only if its condition names
partner, or "grant --partner" named this one. The rules that do are listed.

For a partner that is known, this replaces the attributes, and the limit if one
is given.`,
		Example: `  hedgerow keyserver partner add acme "$(cat acme.token)" --attr nationality --attr clearance`,
		Args:    cobra.ExactArgs(2),
		RunE: d.mayRotate(func(cmd *cobra.Command, admin *keyserver.Admin, args []string) error {
			if cmd.Flags().Changed("limit") && trust.Limit == 0 {
				return usageError(errors.New("--limit must be at least 1"))
			}
			if err := admin.AddPartner(args[0], args[1], trust); err != nil {
				return err
			}
			rules, err := admin.PartnerRules(args[0])
			if err != nil {
				return err
			}
			reportTrust(cmd.ErrOrStderr(), args[0], rules)
			return nil
		}),
	}
	cmd.Flags().StringArrayVar(&trust.Attributes, "attr", nil, "`name` of an attribute that the partner may assert; repeatable")
	cmd.Flags().IntVar(&trust.Limit, "limit", 0,
		fmt.Sprintf("`number` of its members that may join (default %d, or the limit that it has)", keyserver.DefaultPartnerLimit))
	return cmd
}

// reportTrust says what the members of a partner get.
func reportTrust(w io.Writer, name string, rules []keyserver.Grant) {
	fmt.Fprintf(w, "%s is trusted; its members join with this network's `hedgerow keyserver partner token`\n", name)
	if len(rules) == 0 {
		fmt.Fprintf(w, "no rule reaches its members yet\n"+
			"next: `hedgerow keyserver grant --if 'partner = %q' --subscribe GRANT` grants to all of them, "+
			"and a further comparison in the condition to only some\n", name)
		return
	}
	fmt.Fprintln(w, "these rules reach its members:")
	for _, rule := range rules {
		fmt.Fprintln(w, display.Printable(fmt.Sprintf("  rule %d: if %s then %s %s", rule.ID, rule.If, rule.Action, rule)))
	}
}

func (d *keyserverDir) partnerListCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List the trusted networks",
		Example: `  hedgerow keyserver partner ls --json`,
		Args:    cobra.NoArgs,
		RunE: d.administer(func(cmd *cobra.Command, admin *keyserver.Admin, _ []string) error {
			partners, err := admin.Partners()
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(partners)
			}
			members, err := admin.Members()
			if err != nil {
				return err
			}
			joined := map[string]int{}
			for _, m := range members {
				if m.Revoked.IsZero() {
					joined[m.Partner]++
				}
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "NAME\tNETWORK\tMEMBERS\tATTRIBUTES")
			for _, p := range partners {
				fmt.Fprintf(table, "%s\t%.16s\t%d of %d\t%s\n", p.Name, p.Network, joined[p.Name], p.Limit, strings.Join(p.Attributes, ", "))
			}
			return table.Flush()
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func (d *keyserverDir) partnerRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME",
		Short:   "Withdraw trust, revoke the partner's members and rotate the keys",
		Example: `  hedgerow keyserver partner rm acme`,
		Args:    cobra.ExactArgs(1),
		RunE: d.mayRotate(func(cmd *cobra.Command, admin *keyserver.Admin, args []string) error {
			if err := admin.RemovePartner(args[0]); err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "%s is no longer trusted, and its members are revoked\n", args[0])
			return nil
		}),
	}
}
