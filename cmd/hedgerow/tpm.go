package main

import (
	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/node"
)

const (
	tpmUsage  = "`path` of the TPM 2.0 that seals the identity: a device, such as /dev/tpmrm0, or a Unix socket"
	pcrsUsage = "`list` of PCRs to seal to, or none (default as last sealed, else 0,7)"
)

func newTPMCommand() *cobra.Command {
	var config node.Config
	seal := &cobra.Command{
		Use:   "seal",
		Short: "Seal a node's identity to a TPM and to the present values of its PCRs",
		Long: `Seal a node's identity to a TPM and to the present values of its PCRs. The node
then starts only on this machine, and only while those PCRs have these values.

Before an upgrade that changes them, seal to none. After it, seal to them again.
Stop the node first.`,
		Example: `  hedgerow tpm seal --dir relay --tpm /dev/tpmrm0 --tpm-pcrs 0,7
  hedgerow tpm seal --dir relay --tpm-pcrs none`,
	}
	seal.Flags().StringVar(&config.TPMPCRs, "tpm-pcrs", "", pcrsUsage)
	unseal := &cobra.Command{
		Use:     "unseal",
		Short:   "Put a sealed identity back in its folder, as before a move to another machine",
		Example: "  hedgerow tpm unseal --dir relay",
	}
	for cmd, change := range map[*cobra.Command]func(node.Config) error{seal: node.Seal, unseal: node.Unseal} {
		cmd.Flags().StringVar(&config.Dir, "dir", "", "state `folder` (default $HEDGEROW_DIR, else hedgerow/node in your config folder)")
		cmd.Flags().StringVar(&config.TPM, "tpm", "", tpmUsage)
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(*cobra.Command, []string) (err error) {
			config.Dir, err = stateDir(config.Dir, "node")
			if err != nil {
				return err
			}
			return change(config)
		}
	}
	cmd := &cobra.Command{Use: "tpm", Short: "Seal a node's identity to a TPM, or unseal it", Example: seal.Example + "\n" + unseal.Example}
	cmd.AddCommand(seal, unseal)
	return cmd
}
