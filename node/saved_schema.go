package node

import (
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// SavedSchema returns the schema, in TOML, that a stopped node last had. It
// needs no network, and gives "" for a folder that has joined none.
func SavedSchema(config Config) (source string, err error) {
	if !store.Exists(config.Dir) {
		return "", nil
	}
	err = withStore(config, func(s *store.Store) error {
		_, membership, err := s.Membership()
		if err != nil {
			return fmt.Errorf("reading the schema: %w", err)
		}
		source = membership.GetSchema()
		return nil
	})
	return source, err
}
