package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

func (d *keyserverDir) backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Write the whole network to one file",
		Long: `Write the master key, the database and the publishers' heads to one file, with the
key server running or not. It replaces an earlier backup of that name, but no
other file. Back up again after adding a relay or changing the schema: a restored
key server needs both to make stored events readable.

The file is encrypted to the network's recovery key. Until there is one, it is not
encrypted, and whoever has it can derive every key of the network.`,
		Example: `  hedgerow keyserver backup network.backup`,
		Args:    takes("the FILE to write"),
		RunE: d.inFolder(func(cmd *cobra.Command, admin *keyserver.Admin, args []string) error {
			encrypted, err := admin.HasRecoveryKey()
			if err != nil {
				return err
			}
			if err := admin.Backup(args[0]); err != nil {
				return err
			}
			if encrypted {
				fmt.Fprintf(cmd.ErrOrStderr(), "wrote %s, encrypted to the recovery key; keep the two apart\n", args[0])
				return nil
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "wrote %s; it holds the master key, unencrypted, so keep it as private as the key server\n", args[0])
			loggerOf(cmd).Warn("the network has no recovery key, so " + noRecoveryKey)
			return nil
		}),
	}
}

func (d *keyserverDir) restoreCommand() *cobra.Command {
	var options keyserver.RestoreOptions
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Bring a network back from a backup",
		Long: `Put the network of a backup in the state folder, in which no key server may be
running. Open invites are voided and the keys are rotated. Running members follow
once the key server runs again.

Every change since the backup is undone, except the schema, any rekey, the
revocations, and the removals of partners and replicas, in a state that --force
replaces and can read. Running members bring back the revoked devices and replicas
that they know of, unless you rekey. Repeat the rest before you run the key server.`,
		Example: `  hedgerow keyserver restore network.backup --dir new-folder --recovery-file recovery.key
  hedgerow keyserver restore network.backup --force`,
		Args: takes("the backup FILE"),
		RunE: d.run(func(cmd *cobra.Command, dir string, args []string) error {
			restored, err := keyserver.Restore(dir, args[0], options)
			if err != nil {
				return err
			}
			w := cmd.ErrOrStderr()
			fmt.Fprintf(w, "restored the network of %s in %s, and rotated to generation %d\n",
				restored.Taken.Format(time.RFC3339), dir, restored.Generation)
			reportVoided(w, restored.Voided)
			for _, name := range restored.Revoked {
				fmt.Fprintf(w, "%q stays revoked, as in the state that was replaced\n", name)
			}
			for _, name := range restored.Distrusted {
				fmt.Fprintf(w, "the partner %q stays removed, as in the state that was replaced\n", name)
			}
			for _, name := range restored.RemovedReplicas {
				fmt.Fprintf(w, "the replica %q stays removed, as in the state that was replaced\n", name)
			}
			if restored.KeptSchema {
				fmt.Fprintln(w, "the later schema of the state that was replaced is kept, because stored events need it")
			}
			if restored.KeptMasterKey {
				fmt.Fprintln(w, "the later master key of the state that was replaced is kept, because members refuse the backup's")
			}
			if !restored.HasRecoveryKey {
				fmt.Fprintln(w, "this backup has no recovery key; if one was made later, restore it again with --force and --recovery-file, "+
					"because members accept no other")
			}
			undone := "every change since the backup is undone, revocations too"
			if restored.Compared {
				undone = "the revocations in the replaced state are kept, but every other change since the backup is undone"
			}
			loggerOf(cmd).Warn(undone + "; check `hedgerow keyserver members` and repeat what is missing before `hedgerow keyserver run`")
			return nil
		}),
	}
	cmd.Flags().BoolVar(&options.Force, "force", false, "replace a network in the folder, keeping its files as *.replaced")
	addRecoveryFile(cmd, &options.RecoveryFile, ", which opens an encrypted backup")
	return cmd
}

// maxVoidedNamed keeps the invites of a large policy file from hiding the rest of a report.
const maxVoidedNamed = 20

func reportVoided(w io.Writer, names []string) {
	for _, name := range names[:min(len(names), maxVoidedNamed)] {
		fmt.Fprintf(w, "voided the open invite of %q; `hedgerow keyserver invite --replace` makes a new one\n", name)
	}
	if more := len(names) - maxVoidedNamed; more > 0 {
		fmt.Fprintf(w, "voided %d more; `hedgerow keyserver apply --reinvite` makes them all anew\n", more)
	}
}
