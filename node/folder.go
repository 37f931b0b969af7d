package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/audience"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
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

// SavedSchema returns the schema, in TOML, that a stopped node last had. It
// needs no network, and gives "" for a folder that has joined none.
func SavedSchema(config Config) (source string, err error) {
	if !store.Exists(config.Dir) {
		return "", nil
	}
	err = withStore(config, func(s *store.Store) error {
		_, saved, err := s.Membership()
		if err != nil {
			return fmt.Errorf("reading the schema: %w", err)
		}
		source = saved.GetSchema()
		return nil
	})
	return source, err
}

// RemoveFromAudience is the method of that name, for a folder in which no node
// runs. It needs no network. The registry hears of it at the node's next start.
func RemoveFromAudience(config Config, typ, name string) error {
	return withStore(config, func(s *store.Store) error { return audience.RemoveSaved(s, typ, name) })
}

// withStore runs use on the store of a folder in which no node runs.
func withStore(config Config, use func(*store.Store) error) error {
	if _, err := config.check(); err != nil {
		return err
	}
	if !store.Exists(config.Dir) {
		return errkind.Invalidf("%s holds no identity; a node that joins with --tpm seals its own", config.Dir)
	}
	s, err := store.Open(config.Dir, config.sealing())
	if err != nil {
		return err
	}
	return invalidIf(errors.Join(use(s), s.Close()), store.ErrNoTPM)
}

// An administrator's command holds its folder while it renews the membership, so a node that
// is starting waits this long before it concludes that another runs there.
const (
	folderPatience = time.Second
	folderRetry    = 10 * time.Millisecond
)

// openStore opens the folder of a node that is starting. A new folder may first get its
// identity from the member's folder in its home network.
func (s settings) openStore(ctx context.Context) (*store.Store, error) {
	if s.invite == nil && !store.Exists(s.Dir) {
		return nil, membership.NotJoined(s.Dir)
	}
	if s.Home != "" {
		if err := store.Borrow(s.Dir, s.Home); err != nil {
			return nil, invalidIf(err, store.ErrNoHome)
		}
	}
	opened, err := store.Open(s.Dir, s.sealing())
	for began := s.Env.Clock.Now(); errors.Is(err, ErrInUse) && !s.impatient &&
		s.Env.Clock.Since(began) < folderPatience && s.Env.Clock.Sleep(ctx, folderRetry); {
		opened, err = store.Open(s.Dir, s.sealing())
	}
	if err != nil {
		return nil, invalidIf(err, store.ErrNoTPM)
	}
	if err := s.sealAsAsked(opened); err != nil {
		_ = opened.Close() // The first error says more.
		return nil, err
	}
	return opened, nil
}

// sealAsAsked seals the identity to the TPM, if that is asked for and not yet done.
func (s settings) sealAsAsked(opened *store.Store) error {
	switch sealed := opened.Sealed(); {
	case sealed == nil && s.sealing() != store.Sealing{}:
		return invalidIf(opened.Seal(s.sealing()), store.ErrNoTPM)
	case sealed != nil && s.TPMPCRs != "" && s.TPMPCRs != sealed.Selection().String():
		return errkind.Invalidf(`%s is sealed to PCRs %s, not %s; change that with "hedgerow tpm seal --tpm-pcrs %[3]s"`,
			s.Dir, sealed.Selection(), s.TPMPCRs)
	}
	return nil
}

// checkOrigin refuses an invite for an identity from another network, and a partner token
// for one that is not.
func (s settings) checkOrigin(opened *store.Store) error {
	origin, err := opened.Origin()
	switch {
	case err != nil:
		return err
	case origin == nil && s.Partner != "":
		return errNoHome(s.Dir)
	case origin != nil && s.Invite != "":
		return errkind.Invalidf("%s has an identity from another network, and takes no invite; use another folder", s.Dir)
	}
	return nil
}

func errNoHome(dir string) error {
	return errkind.Invalidf("%s has no identity from another network; "+
		"give a new folder, and the member's folder at home with --home", dir)
}

// invalidIf makes err an ErrInvalid if it is the given mistake of the user's.
func invalidIf(err, mistake error) error {
	if errors.Is(err, mistake) {
		return errkind.Invalidf("%w", err)
	}
	return err
}
