package node

import (
	"errors"

	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/internal/tpm"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// Seal seals the identity in config.Dir as config.TPM and config.TPMPCRs say,
// to the values that the PCRs have now. A folder that is sealed already must
// still open, and keeps what config leaves empty. No node may be running there.
func Seal(config Config) error {
	return withStore(config, func(s *store.Store) error { return s.Seal(config.sealing()) })
}

// Unseal undoes Seal, and leaves the identity readable in config.Dir.
// config.TPM is needed only if the TPM has moved.
func Unseal(config Config) error {
	return withStore(config, (*store.Store).Unseal)
}

func withStore(config Config, change func(*store.Store) error) error {
	if _, err := config.check(); err != nil {
		return err
	}
	if !store.Exists(config.Dir) {
		return invalidf("%s holds no identity; a node that joins with --tpm seals its own", config.Dir)
	}
	s, err := store.Open(config.Dir, config.sealing())
	if err != nil {
		return err
	}
	return blameSealing(errors.Join(change(s), s.Close()))
}

func (c Config) sealing() store.Sealing { return store.Sealing{TPM: c.TPM, PCRs: c.TPMPCRs} }

func blameSealing(err error) error {
	if errors.Is(err, store.ErrNoTPM) {
		return invalidf("%w", err)
	}
	return err
}

// checkPCRs returns the list in its usual spelling.
func checkPCRs(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	pcrs, err := tpm.ParseSelection(text)
	if err != nil {
		return "", invalidf("%w", err)
	}
	return pcrs.String(), nil
}

// openStore opens the folder, and seals it if that is asked for and not yet done.
func (n *Node) openStore(c Config) (err error) {
	if n.store, err = store.Open(c.Dir, c.sealing()); err != nil {
		return blameSealing(err)
	}
	switch sealed := n.store.Sealed(); {
	case sealed == nil && c.sealing() != store.Sealing{}:
		return blameSealing(n.store.Seal(c.sealing()))
	case sealed != nil && c.TPMPCRs != "" && c.TPMPCRs != sealed.Selection().String():
		return invalidf(`%s is sealed to PCRs %s, not %s; change that with "hedgerow tpm seal --tpm-pcrs %[3]s"`, c.Dir, sealed.Selection(), c.TPMPCRs)
	}
	return nil
}

func (n *Node) sealStatus() report.SealStatus {
	sealed := n.store.Sealed()
	if sealed == nil {
		return report.SealStatus{}
	}
	return report.SealStatus{TPM: sealed.Path, PCRs: sealed.Selection().String()}
}
