package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

// noRecoveryKey says what is at stake until a network has one.
const noRecoveryKey = "a stolen key server, replica or backup would mean a new network and a new invite for everyone; " +
	"make one before that with `hedgerow keyserver recovery new FILE`"

func addRecoveryFile(cmd *cobra.Command, path *string, purpose string) {
	cmd.Flags().StringVar(path, "recovery-file", "", "`file` with the recovery key"+purpose)
}

func (d *keyserverDir) recoveryCommand() *cobra.Command {
	var replaces string
	create := &cobra.Command{
		Use:   "new FILE",
		Short: "Make the recovery key, and write it to a file",
		Long: `Make the network's recovery key, and write it to FILE, which must not exist. Members
pin its public half, backups are encrypted to it from now on, and "rekey" needs it.
It is of use only if it was made before a theft.

Keep FILE off the key servers, and apart from backups. It cannot be made again, and
only its holder can replace it, with --recovery-file.`,
		Example: `  hedgerow keyserver recovery new /media/safe/recovery.key
  hedgerow keyserver recovery new next.key --recovery-file recovery.key`,
		Args: takes("the FILE to write"),
		RunE: d.inFolder(func(cmd *cobra.Command, admin *keyserver.Admin, args []string) error {
			if err := admin.NewRecoveryKey(args[0], replaces); err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "wrote the recovery key to %s; keep it off this machine and apart from backups, "+
				"which cannot be restored without it\n"+
				"next: `hedgerow keyserver backup`, and destroy the backups that are not encrypted to it\n", args[0])
			return nil
		}),
	}
	addRecoveryFile(create, &replaces, " that this one replaces")
	cmd := &cobra.Command{
		Use:     "recovery",
		Short:   "Make the key with which the network survives a stolen key server",
		Example: `  hedgerow keyserver recovery new /media/safe/recovery.key`,
	}
	cmd.AddCommand(create)
	return cmd
}

func (d *keyserverDir) rekeyCommand() *cobra.Command {
	var recoveryFile string
	cmd := &cobra.Command{
		Use:   "rekey --recovery-file FILE",
		Short: "Replace the master key, as after a theft",
		Long: `Make a new master key, for which the recovery key vouches. Run it on the primary, or
on a backup that has been restored elsewhere. Members, replicas and partners follow
without new invites, and from then on refuse whoever has the old key. The network's
id, members and grants stay, retained events stay readable, and open invites are
voided. A running key server takes up the new key by itself. A member that runs an
earlier hedgerow follows once it has been upgraded.

Every replica is given the new key, so first remove any that may have been stolen.`,
		Example: `  hedgerow keyserver rekey --recovery-file /media/safe/recovery.key`,
		Args:    cobra.NoArgs,
		RunE: d.inFolder(func(cmd *cobra.Command, admin *keyserver.Admin, _ []string) error {
			rekeyed, err := admin.Rekey(recoveryFile)
			if err != nil {
				return err
			}
			w := cmd.ErrOrStderr()
			fmt.Fprintf(w, "rekeyed, and rotated to generation %d; members refuse the old master key as soon as they hear of it\n", rekeyed.Generation)
			reportVoided(w, rekeyed.Voided)
			for _, name := range rekeyed.Replicas {
				fmt.Fprintf(w, "the replica %q is given the new master key; if it may have been stolen, remove it and rekey again\n", name)
			}
			for _, name := range rekeyed.RemovedReplicas {
				fmt.Fprintf(w, "removed the replica %q, which has shown no key of its own and so cannot be told from a thief; add it anew\n", name)
			}
			fmt.Fprintln(w, "next: `hedgerow keyserver backup`, since members refuse what earlier backups hold; "+
				"and check `hedgerow keyserver audit` for changes that a thief may have made")
			return nil
		}),
	}
	addRecoveryFile(cmd, &recoveryFile, " (required)")
	return cmd
}
