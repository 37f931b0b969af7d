package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// completeTimeout keeps a frozen node from hanging the shell.
const completeTimeout = time.Second

// choices are the values of the flags that have few.
var choices = map[string][]string{
	"routing":  {"aggregate", "multicredential", "flood"},
	"gossip":   {"pull", "push", "push-pull", "off"},
	"workload": {"wide", "narrow", "threshold", "symbols", "same", "boxes", "grants"},
	"order":    {"random", "finest", "burst"},
}

// addCompletions tells the scripts of "hedgerow completion" what to offer.
func addCompletions(root *cobra.Command) {
	eachCommand(root, func(cmd *cobra.Command) {
		if cmd.Runnable() {
			cmd.ValidArgsFunction = completeArgument
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			words := choices[flag.Name]
			if flag.Name == "format" && cmd.Name() == "topology" {
				words = []string{"text", "json", "dot"}
			}
			// These fail only for a flag that is unknown, or shared and done already.
			if kind, _ := pflag.UnquoteUsage(flag); kind == "folder" {
				_ = cobra.MarkFlagDirname(cmd.LocalFlags(), flag.Name)
			} else if kind != "file" {
				_ = cmd.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
			}
		})
	})
}

// completeArgument goes by what the usage line calls the next argument.
func completeArgument(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	names := strings.Fields(cmd.Use)[1:]
	if len(args) >= len(names) {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	switch name := names[len(args)]; {
	case strings.Contains(name, "FILE"):
		return nil, cobra.ShellCompDirectiveDefault
	case strings.Trim(name, "[]") == "TYPE":
		return eventTypes(cmd), cobra.ShellCompDirectiveNoFileComp
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

// eventTypes asks the process that runs in --dir, if the command has one.
func eventTypes(cmd *cobra.Command) []string {
	ctx, cancel := context.WithTimeout(cmd.Context(), completeTimeout)
	defer cancel()
	_ = applySettings(cmd) // Running the command will report it.
	dir, err := cmd.Flags().GetString("dir")
	// The folder's types may not be those of the node at --url, and a key press should send no token.
	if url, _ := cmd.Flags().GetString("url"); err != nil || url != "" {
		return nil
	}
	client, err := findRunning(ctx, dir, []string{"node", "keyserver"})
	if err != nil {
		return nil
	}
	schema, _ := client.Schema(ctx)
	return slices.Sorted(maps.Keys(schema.Types))
}
