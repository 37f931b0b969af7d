// Package member is everything that one member of a network decides: where it
// sits in the trees, what it forwards, which keys it needs, when its feeds change,
// and what its subscribers have finished with.
//
// The package does no I/O, reads no clock and starts no goroutine. A driver tells
// a [Member] what has happened, calls [Member.Drain], and carries out the [Output].
// A node and the simulator are two such drivers, so the simulator tests the same
// decisions that ship.
//
// A Member, with its [Publisher], [Subscription] and [Storage] values, is not safe
// for concurrent use: the driver makes all calls under one lock. The exceptions
// are [Inbox], [Cursor] and [Keyring], which have locks of their own so that a
// subscriber can read events without holding up the member, and the few methods that
// say so.
//
// The files in testdata are transcripts of members at work, and a good place to
// start reading.
package member
