package service

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
)

// MergeArchives returns an archive with the newest of the sound records in some others, and says of each of those
// whether it was whole. An empty one is not.
func MergeArchives(authority *cert.Authority, now time.Time, archives ...[]byte) (merged []byte, whole []bool) {
	s := &Service{cfg: Config{
		Env:       env.Env{Clock: clock.New(func() time.Time { return now })},
		Authority: authority,
		Verifier:  feed.NewVerifier(authority),
	}, rekeyed: authority.Rekeyed()}
	for _, content := range archives {
		whole = append(whole, s.load(content) == nil)
	}
	records, _ := s.feedsSince(0)
	return append([]byte(archiveHeader+"\n"), encodeLines(records)...), whole
}
