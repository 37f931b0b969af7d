package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// keyserverDir has the flags that all the subcommands share, which say where a command runs: in a key server's folder,
// or over the network as an administrator.
type keyserverDir struct {
	dir, as, inviteFile string
	bootstrap           []string
}

func (d *keyserverDir) addFlags(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringVar(&d.dir, "dir", "", "state `folder` (default $HEDGEROW_DIR, else keyserver in your config folder)")
	flags.StringVar(&d.as, "as", "", "run the command over the network, as the administrator with this member `folder`")
	flags.StringVar(&d.inviteFile, "invite-file", "", "`file` with the administrator's invite, the first time that --as is used")
	flags.Lookup("invite-file").Annotations = map[string][]string{typedOnlyMark: {}}
	flags.StringArrayVar(&d.bootstrap, "bootstrap", nil, "`address` of a key server that has moved, for --as; repeatable")
}

// remote reports whether the command is to run as an administrator. A flag that was typed counts above a setting.
func (d *keyserverDir) remote(cmd *cobra.Command) (bool, error) {
	typed := func(name string) bool { return wasTyped(cmd.Flag(name)) }
	switch {
	case typed("as") && typed("dir"):
		return false, usageError(errors.New("give --as for an administrator's folder, or --dir for the key server's, not both"))
	case d.as != "" && !typed("dir"):
		return true, nil
	case typed("invite-file") || typed("bootstrap"):
		return false, usageError(errors.New("--invite-file and --bootstrap are for an administrator; give its folder with --as"))
	}
	return false, nil
}

// run gives a subcommand's body the key server's folder, which no administrator has.
func (d *keyserverDir) run(body func(cmd *cobra.Command, dir string, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if _, err := d.remote(cmd); err != nil {
			return err
		}
		if wasTyped(cmd.Flag("as")) {
			return &exitError{exitDenied, fmt.Errorf("`%s` concerns the master key, so no administrator may run it; "+
				"run it in the key server's own folder, without --as", cmd.CommandPath())}
		}
		dir, err := stateDir(d.dir, "keyserver")
		if err != nil {
			return err
		}
		return body(cmd, dir, args)
	}
}

type adminBody func(cmd *cobra.Command, admin *keyserver.Admin, args []string) error

// inFolder gives a subcommand's body the Admin of the key server's folder.
func (d *keyserverDir) inFolder(body adminBody) func(*cobra.Command, []string) error {
	return d.run(func(cmd *cobra.Command, dir string, args []string) error {
		admin, err := keyserver.OpenAdmin(dir)
		if err != nil {
			return err
		}
		return body(cmd, admin, args)
	})
}

// administer gives a subcommand's body the network's Admin, wherever that is.
func (d *keyserverDir) administer(body adminBody) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		remote, err := d.remote(cmd)
		if err != nil {
			return err
		}
		if !remote {
			return d.inFolder(body)(cmd, args)
		}
		config := node.Config{Dir: d.as, Bootstrap: d.bootstrap, Log: loggerOf(cmd)}
		if d.inviteFile != "" {
			if config.Invite, err = readToken("--invite-file", d.inviteFile); err != nil {
				return usageError(err)
			}
		}
		link, err := node.OpenAdminLink(cmd.Context(), config)
		if err != nil {
			return err
		}
		defer link.Close()
		return body(cmd, keyserver.RemoteAdmin(link), args)
	}
}

// mayRotate is administer, and says when the old keys stop working if body voids them.
func (d *keyserverDir) mayRotate(body adminBody) func(*cobra.Command, []string) error {
	return d.administer(func(cmd *cobra.Command, admin *keyserver.Admin, args []string) error {
		before, err := admin.LastRotation()
		if err != nil {
			return err
		}
		if err := body(cmd, admin, args); err != nil {
			return err
		}
		after, err := admin.LastRotation()
		switch {
		case errors.Is(err, keyserver.ErrDenied):
			return nil // The command has succeeded, and was the administrator's last.
		case err != nil:
			return fmt.Errorf("the command has taken effect, but whether it rotated the keys is not known: %w", err)
		case after.Generation != before.Generation:
			fmt.Fprintf(cmd.ErrOrStderr(), "rotated to generation %d: publishers stop using the old keys, prefetched ones too, "+
				"as soon as they hear of it from a running key server\n"+
				"what a publisher out of touch still seals under them is not forwarded after %s, "+
				"or a minute after the primary starts if it is stopped; it is fetched when that publisher is back\n",
				after.Generation, after.At.Add(credentials.Grace).Format(time.RFC3339))
		}
		return nil
	})
}
