package issuing

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

const grantsDigestBytes = 16

// grantsDigest covers all that decides how a member's keys for one filter and epoch share the events out among its seats.
// A durable subscriber saves it, and may repeat events when it changes. So it leaves out the present schema, which has no
// say in an earlier epoch.
func grantsDigest(m *admission.Requester, typ string, split uint32) []byte {
	held := m.GrantsFor(policy.Subscribe, typ)
	text := fmt.Appendf(nil, "%d\n", split)
	for _, g := range slices.Concat(held, m.PastOverlaps(m.Policy.Types, held)) {
		text = fmt.Appendf(text, "%q %d %d\n", g.Filter, g.From().UnixMilli(), g.Until.UnixMilli())
	}
	sum := sha256.Sum256(text)
	return sum[:grantsDigestBytes]
}
