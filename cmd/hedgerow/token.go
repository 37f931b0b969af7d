package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

func newTokenCommand() *cobra.Command {
	add, ls, rm := newTokenAddCommand(), newTokenLsCommand(), newTokenRmCommand()
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Let other programs use part of this member's node",
		Long: `A token lets a program publish and subscribe through this member's node, within
grants of its own, and shows it nothing else. Tokens last across restarts. These
commands work whether the node runs or not.`,
		Example: add.Example + "\n" + ls.Example + "\n" + rm.Example,
	}
	cmd.AddCommand(add, ls, rm)
	return cmd
}

func newTokenAddCommand() *cobra.Command {
	var wanted report.Token
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Make a token, and print its secret",
		Long: `Make a token, and print its secret on one line. The node keeps only a hash, so
the secret cannot be shown again. Each grant must lie within the member's own.`,
		Example: `  hedgerow token add dashboard --subscribe 'quakes: mag >= 4.5' --expires 90d > dashboard.token`,
		Args:    filled(1),
	}
	cmd.Flags().StringArrayVar(&wanted.Subscribe, "subscribe", nil, "let it read this `grant`: TYPE, or TYPE: FILTER (repeatable)")
	cmd.Flags().StringArrayVar(&wanted.Publish, "publish", nil, "let it publish this `grant` (repeatable)")
	cmd.Flags().BoolVar(&wanted.Metrics, "metrics", false, "let it read the node's metrics")
	expires := cmd.Flags().Duration("expires", 0, "end the token after this long (default never)")
	// A setting of this name is meant for invites.
	_ = cmd.Flags().SetAnnotation("expires", typedOnlyMark, []string{})
	withTokens(cmd, func(ctx context.Context, tokens tokenKeeper, args []string) error {
		if wanted.Name = args[0]; cmd.Flags().Changed("expires") {
			wanted.Expires = time.Now().Add(*expires)
		}
		secret, err := tokens.AddToken(ctx, wanted)
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), secret)
		}
		return err
	})
	return cmd
}

func newTokenLsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List the tokens, and what each may do", Example: "  hedgerow token ls", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	withTokens(cmd, func(ctx context.Context, tokens tokenKeeper, _ []string) error {
		list, err := tokens.Tokens(ctx)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), list)
		}
		page := statusPage{tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)}
		if len(list) > 0 {
			page.row("TOKEN", "CREATED", "EXPIRES", "MAY")
		}
		for _, t := range list {
			page.row(t.Name, display.LocalTime(t.Created), expiryOf(t), strings.Join(rightsOf(t), "; "))
		}
		return page.Flush()
	})
	return cmd
}

func expiryOf(t report.Token) string {
	switch {
	case t.Expires.IsZero():
		return "never"
	case t.Expires.Before(time.Now()):
		return "expired"
	}
	return display.LocalTime(t.Expires)
}

func rightsOf(t report.Token) (rights []string) {
	for _, grant := range t.Subscribe {
		rights = append(rights, "subscribe to "+grant)
	}
	for _, grant := range t.Publish {
		rights = append(rights, "publish "+grant)
	}
	if t.Metrics {
		rights = append(rights, "read metrics")
	}
	return rights
}

func newTokenRmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rm NAME",
		Short: "Withdraw a token at once, and end its streams",
		Long: `Withdraw a token at once, and end its streams. Its durable names stay, for a new
token with the same name; "hedgerow durable ls" shows them as TOKEN/NAME.`,
		Example: "  hedgerow token rm dashboard",
		Args:    filled(1),
	}
	withTokens(cmd, func(ctx context.Context, tokens tokenKeeper, args []string) error {
		return tokens.RemoveToken(ctx, args[0])
	})
	return cmd
}

// A tokenKeeper is a running node, or the folder of one that is stopped.
type tokenKeeper interface {
	AddToken(context.Context, report.Token) (secret string, err error)
	Tokens(context.Context) ([]report.Token, error)
	RemoveToken(ctx context.Context, name string) error
}

type stoppedNode struct{ config node.Config }

func (s stoppedNode) AddToken(_ context.Context, wanted report.Token) (string, error) {
	secret, err := node.AddToken(s.config, wanted)
	if errors.Is(err, node.ErrDenied) {
		err = fmt.Errorf("%w; if the member has just been granted more, start its node first", err)
	}
	return secret, err
}

func (s stoppedNode) Tokens(context.Context) ([]report.Token, error) { return node.Tokens(s.config) }

func (s stoppedNode) RemoveToken(_ context.Context, name string) error {
	return node.RemoveToken(s.config, name)
}

// withTokens makes cmd use the node in --dir or, if none runs, the folder itself. So a token can be withdrawn
// without the network. Only a folder that is given an invite runs a node for the while.
func withTokens(cmd *cobra.Command, use func(context.Context, tokenKeeper, []string) error) {
	var flags nodeFlags
	flags.addLocalTo(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, log := cmd.Context(), loggerOf(cmd)
		config, err := flags.config(log)
		if err != nil {
			return err
		}
		notice := time.AfterFunc(quietWait, func() { log.Info("waiting for the node in " + config.Dir + " to start or stop") })
		defer notice.Stop()
		for {
			err := useTokens(ctx, config, func(tokens tokenKeeper) error { return use(ctx, tokens, args) })
			if errors.Is(err, node.ErrNotJoined) && (config.Invite != "" || config.Partner != "") {
				if err = joinAndLeave(ctx, config); err == nil {
					continue
				}
			}
			// A node that is starting or stopping has the folder, and does not answer.
			if !errors.Is(err, node.ErrInUse) {
				return unlessStopped(err)
			}
			select {
			case <-ctx.Done():
				return unlessStopped(ctx.Err())
			case <-time.After(attachRetry):
			}
		}
	}
}

func useTokens(ctx context.Context, config node.Config, use func(tokenKeeper) error) error {
	client, err := api.Connect(ctx, config.Dir)
	switch {
	case err == nil:
		return use(client)
	case !errors.Is(err, endpoint.ErrNotRunning):
		return err
	}
	return use(stoppedNode{config})
}

func joinAndLeave(ctx context.Context, config node.Config) error {
	config.HTTP = ""
	n, err := node.Open(ctx, config)
	if err != nil {
		return err
	}
	return n.Close()
}

// unlessStopped keeps a command that a signal has stopped from exiting 0, which would say that it has done its work.
func unlessStopped(err error) error {
	if errors.Is(err, context.Canceled) {
		return errors.New(`stopped before the node had answered; "hedgerow token ls" shows where things stand`)
	}
	return err
}
