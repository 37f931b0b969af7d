package fault

import (
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Refusal is an error that is safe to tell the peer that asked. Any other error could reveal the server's paths
// or state, so the peer hears only that there was a fault.
type Refusal struct {
	Cause wire.KeyRefusal_Cause
	// Reason is what the refusal is counted under.
	Reason  drops.Reason
	Message string

	retryAfter time.Duration
}

func (r *Refusal) Error() string { return r.Message }

// ErrNotMember refuses a peer that the state does not know.
var ErrNotMember = Denied(drops.NotMember, "this device is not a member of the network; join with an invite")

// Denied returns a final refusal: the peer is not entitled to what it asked for.
func Denied(reason drops.Reason, format string, args ...any) error {
	return &Refusal{Cause: wire.KeyRefusal_DENIED, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// BadRequest returns a final refusal of a request that is malformed, or names something unknown.
func BadRequest(err error) error {
	return &Refusal{Cause: wire.KeyRefusal_INVALID, Reason: drops.Malformed, Message: err.Error()}
}

// Undecided returns a refusal that is not final. The node asks the next key server, or tries again later.
func Undecided(reason drops.Reason, format string, args ...any) error {
	return &Refusal{Cause: wire.KeyRefusal_FAILED, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Busy returns a refusal that tells the peer when to ask again.
func Busy(retryAfter time.Duration) error {
	return &Refusal{
		Cause:      wire.KeyRefusal_BUSY,
		Reason:     drops.RateLimited,
		Message:    "the key server has had too many requests",
		retryAfter: retryAfter,
	}
}
