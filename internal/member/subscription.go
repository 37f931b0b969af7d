package member

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A SubscriptionID tells a member's subscriptions apart. The first is 1.
type SubscriptionID uint64

// Options say where a subscription starts, and how it delivers. By default it
// starts at the feeds' heads.
type Options struct {
	// Ordered merges each publisher's events over all seats. Its gaps are final, unless TakesLate is set too.
	Ordered, TakesLate bool
	// Since starts with the events published from that time on.
	Since time.Time
	// Retained starts with the oldest events that are retained, if that is later than Since.
	Retained bool
	// Until, if set, ends with the events published by that time.
	Until time.Time
	// From, if set, says whose feeds to read.
	From func(credentials.Attributes) bool
	// Attributes, if set, returns the member's; see dissemination.Start.
	Attributes func(credentials.Epoch) (credentials.Attributes, bool)
	// Cursor makes the subscription durable. It starts where the cursor stands, and
	// its inbox moves the cursor on.
	Cursor *Cursor
	// NewReader parses an epoch's keys for ReaderKeys.Reader. The member itself opens
	// no event, so a driver that does not either may leave it nil.
	NewReader func(*credentials.Space, *wire.ReaderKeys) (*feed.Reader, error)
	// SchemaVersion returns that of a generation, as the key server has it. It may be nil.
	SchemaVersion func(generation uint32) uint32
	// Keep makes the subscription a relay's. It stores all events and delivers none.
	// Held is what the relay has on disk of each publisher's latest feeds, and Stored is
	// its last Write.Checkpoints of the type, if it has one.
	Keep   bool
	Held   map[feed.ID]dissemination.Range
	Stored progress.Checkpoint
}

// A Subscription is one filter's keys, seats and undelivered events.
type Subscription struct {
	// ID is zero until Member.Subscribe has succeeded.
	ID    SubscriptionID
	Keys  Keyring[*ReaderKeys]
	Inbox *Inbox

	options Options
	running bool
	// space is that of the latest schema, which may have grown since the start.
	space *credentials.Space
	// attachments has those that the keys name, and then the placeholders.
	attachments []*attachment
	// resume is where the cursor stood at the start. It has Grants for as long as past keys must suit it.
	resume Bookmark
	// tidied is the last turn that told the cursor of the seats and grants.
	tidied turn
	// The member's grants allow nothing before firstReadable. readableFrom is set if they cut the start short.
	firstReadable, readableFrom time.Time
	grantTimes                  grantTimes
	// heldFrom is ReaderKeys.held_from, in the keys with which it started.
	heldFrom int64
	// listedFrom is since when locks have been made for its grants, unless it has resumed.
	listedFrom time.Time
	// reached is the last milestone that is in the inbox.
	reached Milestone
	// needed has the past epochs whose keys the router has asked for.
	needed map[credentials.Epoch]bool
}

// NewSubscription returns a subscription without keys or seats. Once AddKeys has
// given it the keys of the present epoch, Member.Subscribe starts it.
func NewSubscription(options Options) *Subscription {
	return &Subscription{options: options, Inbox: &Inbox{cursor: options.Cursor}, needed: map[credentials.Epoch]bool{}}
}

// Ready reports whether each later event will reach the inbox, or be in a gap.
func (s *Subscription) Ready() bool {
	return s.running && !slices.ContainsFunc(s.attachments, func(a *attachment) bool { return !a.ready })
}

func (s *Subscription) receive(notice Notice, now time.Time) {
	var keys *ReaderKeys
	if len(notice.Events) > 0 {
		keys = s.Keys.Get(notice.Feed.Epoch)
	}
	s.Inbox.add(notice, keys, now)
}

// start says where the subscription begins to read one of its seats.
func (s *Subscription) start(seat credentials.Credential) dissemination.Start {
	o := s.options
	start := dissemination.Start{
		// A durable subscription that resumes is owed all since then, whatever it first asked for.
		Since: o.Since, Retained: o.Retained && len(s.resume.Places) == 0, Until: o.Until, Readable: s.firstReadable,
		Granted: s.grantTimes, Lists: s.lists(), From: o.From, Attributes: o.Attributes, Durable: o.Cursor != nil,
	}
	if o.Ordered {
		start.Order, start.TakesLate = dissemination.Order(s.ID), o.TakesLate
	}
	switch place, listed := s.resume.Places[seat]; {
	case o.Keep && seat.Dimension == 0:
		start.Keep, start.Held, start.Resume = true, o.Held, o.Stored
	case o.Keep:
		// A relay gets every event in each tree, and stores only those of the first.
		start.Since, start.Retained = time.Time{}, false
	case listed:
		start.Resume = place
	default:
		start.Resume = s.resume.Places.earliest()
	}
	return start
}

// noteReadable compares where the subscription starts with how far back the key server says that it may read.
func (s *Subscription) noteReadable(now time.Time) {
	keys, from := s.Keys.Get(s.Keys.Horizon()), s.options.Since
	if keys == nil {
		return
	}
	if len(s.resume.Places) > 0 {
		earliest := s.resume.Places.earliest()
		from = earliest.LastSynced()
	}
	if first := keys.GetFirstReadable(); first != 0 && !from.IsZero() {
		s.firstReadable = time.UnixMilli(first)
	}
	s.heldFrom = keys.GetHeldFrom()
	all, listed := s.granted(), time.Time{}
	if keys.GetListedFrom() != 0 {
		listed = time.UnixMilli(keys.GetListedFrom())
	}
	if listed.After(all) {
		all = listed
	}
	if !from.IsZero() && all.After(from) && now.Sub(all) < s.space.Type.Retain {
		s.readableFrom = all
	}
	// One that resumes was promised the events that it has yet to read, so for it they are a gap, however old they are.
	if len(s.resume.Places) == 0 {
		s.listedFrom = listed
	}
}

func (s *Subscription) lists() dissemination.Lists {
	lists := dissemination.Lists{
		Versions: map[credentials.Epoch]uint64{}, Schemas: map[credentials.Epoch]uint32{}, Since: s.listedFrom,
	}
	for _, keys := range s.Keys.All() {
		lists.Versions[epochOf(keys)] = keys.GetListVersion()
		if s.options.SchemaVersion != nil && len(keys.GetSeats()) > 0 {
			lists.Schemas[epochOf(keys)] = s.options.SchemaVersion(epochOf(keys).Generation)
		}
	}
	return lists
}

// granted returns from when the member has keys for all that the subscription now gets, or zero if that is long ago.
func (s *Subscription) granted() time.Time {
	if keys := s.Keys.Get(s.Keys.Horizon()); keys != nil && keys.GetReadableFrom() != 0 {
		return time.UnixMilli(keys.GetReadableFrom())
	}
	return time.Time{}
}

// noteGrants adds to grantTimes. A grant over the past does not widen the keys that a running subscription has already,
// so for that it counts from when it was made.
func (s *Subscription) noteGrants() {
	s.grantTimes = s.grantTimes.with(s.granted())
	if keys := s.Keys.Get(s.Keys.Horizon()); keys != nil && keys.GetHeldFrom() > s.heldFrom {
		s.grantTimes = s.grantTimes.with(time.UnixMilli(keys.GetHeldFrom()))
	}
}

// ReadableFrom returns from when the member's grants let it read, if the subscription starts earlier than that.
// Otherwise it returns zero. It is fixed once Member.Subscribe has returned.
func (s *Subscription) ReadableFrom() time.Time { return s.readableFrom }

// Subscribe starts a subscription, and takes the seats that its keys name.
func (m *Member) Subscribe(s *Subscription, space *credentials.Space) error {
	s.space = space
	wanted, err := m.seatsFor(s)
	if err != nil {
		return err
	}
	if s.options.Cursor != nil {
		s.resume = s.options.Cursor.resume(s.Keys.All())
	}
	s.noteReadable(m.now)
	m.lastID++
	s.ID, s.running = m.lastID, true
	m.subscriptions = append(m.subscriptions, s)
	m.moveTo(s, wanted)
	return nil
}

// Unsubscribe ends a subscription, if it has been started.
func (m *Member) Unsubscribe(s *Subscription) {
	m.subscriptions = slices.DeleteFunc(m.subscriptions, func(other *Subscription) bool { return other == s })
	for _, a := range s.attachments {
		m.seats.detach(a)
	}
	s.attachments, s.running = nil, false
}

// OpenGaps returns how many of a subscription's gaps are still open, at the seat that has the most.
func (m *Member) OpenGaps(s *Subscription) (gaps int) {
	for _, a := range s.attachments {
		gaps = max(gaps, m.router.OpenHoles(a.id))
	}
	return gaps
}

// Consumed returns a credit that Inbox.Peek has given out.
func (m *Member) Consumed(credit Credit) { m.router.Consumed(dissemination.Consumer(credit)) }

// updateSeats takes and leaves seats to suit the keys that a subscription has now.
func (m *Member) updateSeats(s *Subscription) error {
	wanted, err := m.seatsFor(s)
	if err == nil {
		m.moveTo(s, wanted)
	}
	return err
}

func (m *Member) seatsFor(s *Subscription) ([]*seatKeys, error) {
	wanted, err := groupBySeat(s.Keys.All(), m.seats.newJoinKeys)
	if err != nil {
		return nil, err
	}
	if !s.options.Keep && !m.seats.hasRoomFor(s.space.Type.Name, wanted) {
		return nil, ErrTooManySeats
	}
	return wanted, nil
}

func (m *Member) moveTo(s *Subscription, wanted []*seatKeys) {
	s.noteGrants()
	stale := m.seats.update(s, wanted, s.formerSeats(wanted))
	s.tellCursor()
	// What a stale attachment has not read is a gap, which can reach the inbox only
	// while the attachment is still known.
	m.settle()
	for _, a := range stale {
		m.seats.detach(a)
	}
	m.notifyMilestones(s)
}

// tellCursor gives a durable subscription's cursor the present seats and grants.
func (s *Subscription) tellCursor() {
	if s.options.Cursor != nil {
		s.options.Cursor.setSeats(credentialsOf(s.attachments), commonGrants(s.Keys.All()))
	}
}

func credentialsOf(attachments []*attachment) []credentials.Credential {
	all := make([]credentials.Credential, len(attachments))
	for i, a := range attachments {
		all[i] = a.credential
	}
	return all
}
