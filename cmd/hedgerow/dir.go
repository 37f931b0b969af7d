package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
)

// inspectTimeout keeps a frozen process from hanging those who ask about it.
const inspectTimeout = 10 * time.Second

// stateDir returns the state folder of a role: node, keyserver or testnet.
func stateDir(flagValue, role string) (string, error) {
	if dir := cmp.Or(flagValue, os.Getenv("HEDGEROW_DIR")); dir != "" {
		return dir, nil
	}
	config, err := os.UserConfigDir()
	if err != nil {
		return "", usageError(fmt.Errorf("there is no default state folder (%w); give --dir", err))
	}
	return filepath.Join(config, "hedgerow", role), nil
}

// inspect makes cmd ask the process at --url, or the one that runs in --dir. Without either,
// that is the first of the roles to be running in its default one.
func inspect(cmd *cobra.Command, roles []string, ask func(context.Context, *api.Client) error) *cobra.Command {
	flagValue := cmd.Flags().String("dir", "", "state `folder` of the running process (default $HEDGEROW_DIR, else in your config folder)")
	var remote remoteFlags
	remote.addTo(cmd)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), inspectTimeout)
		defer cancel()
		client, err := remote.dial()
		if client == nil && err == nil {
			client, err = findRunning(ctx, *flagValue, roles)
		}
		if err == nil {
			err = ask(ctx, client)
		}
		if errors.Is(err, context.DeadlineExceeded) {
			return remote.noAnswer()
		}
		return err
	}
	return cmd
}

func findRunning(ctx context.Context, flagValue string, roles []string) (*api.Client, error) {
	var tried []string
	for _, role := range roles {
		dir, err := stateDir(flagValue, role)
		if err != nil {
			return nil, err
		}
		if slices.Contains(tried, dir) {
			continue
		}
		switch client, err := api.Connect(ctx, dir); {
		case errors.Is(err, endpoint.ErrSilent):
			return nil, fmt.Errorf("the process in %s does not answer; restart it if it is stopped or stuck", dir)
		case !errors.Is(err, endpoint.ErrNotRunning):
			return client, err
		}
		tried = append(tried, dir)
	}
	return nil, fmt.Errorf(`nothing is running in %s; start "hedgerow node" there, or name another folder with --dir; if it will not start, "hedgerow doctor" says why`, tried[0])
}
