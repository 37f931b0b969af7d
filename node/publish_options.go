package node

import (
	"github.com/hedgerow-p2p/hedgerow/node/internal/audience"
	"github.com/hedgerow-p2p/hedgerow/node/internal/publish"
)

// A PublishOption adjusts one call that publishes. With several that limit who can read
// an event, a reader must pass them all.
type PublishOption func(*publishOptions)

type publishOptions struct {
	publish.Options
	// key is the idempotency key, or nil. after and more are the arguments of Part.
	key   *string
	after string
	more  bool
}

func choosePublishOptions(options []PublishOption) publishOptions {
	if len(options) == 0 {
		return publishOptions{} // This saves most events an allocation.
	}
	var chosen publishOptions
	for _, option := range options {
		option(&chosen)
	}
	return chosen
}

// IdempotencyKey makes it safe to repeat a call whose outcome is not known. For 24 hours,
// even across a crash of the node, a call with the same key and type publishes only the
// events that earlier ones did not. With other events it gives ErrKeyReused.
//
// Such a call waits for the disk, so give many events one key by PublishBatch. A key has up
// to 255 bytes. A node remembers up to a million, and gives ErrLimit for further ones.
func IdempotencyKey(key string) PublishOption {
	return func(o *publishOptions) { o.key = &key }
}

// Part lets several calls of PublishBatch share one IdempotencyKey, for events that are too many to
// hold at once. after is empty for the first, and then the Position of the call before. more is
// false only for the last. A retry starts from the first event again, and may cut them differently.
func Part(after string, more bool) PublishOption {
	return func(o *publishOptions) { o.after, o.more = after, more }
}

// Readers lets only those subscribers read an event whose identity attributes
// meet a requirement, such as `role = "doctor" or clearance = "secret"`. Keys
// enforce it, and can express =, != and in; Publish gives ErrInvalid for the
// rest. Other subscribers skip the event, and those who forward it see the
// requirement.
//
// The first event under each requirement in an epoch takes about 50 ms longer.
func Readers(expr string) PublishOption {
	return func(o *publishOptions) { o.Readers = append(o.Readers, expr) }
}

// Audience seals an event to the members that AddToAudience has pinned for its
// type. Nobody else can read it, not even the key server, and they too need a
// grant. If there are none, or all have been revoked, Publish gives ErrInvalid.
func Audience() PublishOption {
	return func(o *publishOptions) { o.Audience = (*audience.Lists).ToPublish }
}
