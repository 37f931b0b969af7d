package dissemination

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A past is the runs of a publisher that is no longer there, and two relays that may keep them.
type past struct {
	*world
	since        time.Time
	runs         []Store
	first, other *member
	// losses and rotations go into the bulletin.
	losses    []cert.HeadLoss
	rotations cert.Rotations

	keys  *wire.WriterKeys
	model *feed.Event
}

// newPast makes runs of one event each.
func newPast(t *testing.T, runs int) *past {
	w := newWorld(t, Multicredential)
	p := &past{world: w, since: w.now, first: w.add("relay 1"), other: w.add("relay 2")}
	p.keys = w.network.Member("cron").WriterKeys(w.epoch, testType)
	for range runs {
		p.runAgain()
	}
	w.pass(tick)
	return p
}

// runAgain adds a run of one event, after others of the same kind.
func (p *past) runAgain() Store { return p.run(p.previous(), 1, 0, true) }

// previous says that the last run, if there is one, was closed after one event.
func (p *past) previous() feed.Predecessor {
	if len(p.runs) == 0 {
		return feed.Predecessor{}
	}
	last := p.runs[len(p.runs)-1].Feed
	return last.Precede(feed.End{Last: 1, Time: last.Started})
}

// advertise changes what the key server has certified for the next runs.
func (p *past) advertise(change func(*wire.Advertisement)) {
	var advertisement wire.Advertisement
	if err := wire.Unmarshal(p.keys.GetAdvertisement().GetBody(), &advertisement); err != nil {
		p.t.Fatal(err)
	}
	change(&advertisement)
	p.keys.Advertisement = p.network.Issuer.Signer().Sign(cert.AdvertisementDomain, wire.Marshal(&advertisement))
}

// run adds a feed, with a pause before each event. It has a real header and signatures, but all events share their curve
// work, since nobody opens them.
func (p *past) run(previous feed.Predecessor, events int, pause time.Duration, closed bool) Store {
	p.now = p.now.Add(time.Millisecond)
	writer, err := p.network.Member("cron").Start(p.keys, previous, p.now)
	if err != nil {
		p.t.Fatal(err)
	}
	if p.model == nil {
		p.model = writer.Seal(writer.Prepare(p.network.Values(testType, `{"x":0,"y":0}`)), nil, nil, p.now)
	}
	run := Store{Feed: writer.Feed()}
	for after := range uint64(events) {
		p.now = p.now.Add(pause)
		event := *p.model
		event.Seq, event.Time = after+1, p.now.UnixNano()
		run.Batches = append(run.Batches, writer.Sign(after, []*feed.Event{&event}, closed && int(after) == events-1))
	}
	p.runs = append(p.runs, run)
	return run
}

// keep puts some of the runs on a relay's disk.
func (p *past) keep(relay *member, which func(run int) bool) {
	for i, run := range p.runs {
		if which(i) {
			relay.disk.store(run)
		}
	}
}

func everyRun(int) bool { return true }

// reader starts a subscriber to all events, which hears of the last run from the directory. The publisher counts as a
// keeper that is away, unless it has been revoked.
func (p *past) reader(start Start, revoked bool) *member {
	last := p.runs[len(p.runs)-1].Feed
	return p.readerWith(start, revoked, &FeedState{Last: 1, Closed: true, Written: last.Started})
}

// readerWith is like reader, with another head of the last run, or none.
func (p *past) readerWith(start Start, revoked bool, head *FeedState) *member {
	p.pass(tick)
	m, last := p.add(fmt.Sprint("reader ", len(p.members))), p.runs[len(p.runs)-1].Feed
	bulletin := &cert.Bulletin{Relays: []peer.ID{p.first.id, p.other.id}, HeadLosses: p.losses, Rotations: p.rotations}
	if revoked {
		bulletin.Revoked = map[peer.ID]time.Time{last.Publisher: p.now}
	}
	m.ApplyBulletin(bulletin)
	m.SetRetention(testType, week)
	m.Synced(p.now, p.network.Calendar)
	if head != nil {
		m.NoteFeed(last, *head)
	}
	m.AddSeat(theSeat, testType, 0, Tokens{p.epoch: nil})
	m.SetConsumer(theConsumer, theSeat, Interests{p.epoch: {}}, start)
	m.SetReady(theSeat, true)
	p.settle()
	return m
}

// awayFor has no frame reach a relay for a while, and lets that time pass.
func (p *past) awayFor(relay *member, d time.Duration, meanwhile func()) {
	p.loses = func(_, to *member, _ feed.Message) bool { return to == relay }
	meanwhile()
	p.pass(d)
	p.loses = nil
}

// got returns the runs that a member has been given, in order, and how many of them came late.
func (p *past) got(m *member) (runs []int, late int) {
	for _, d := range m.read {
		runs = append(runs, slices.IndexFunc(p.runs, func(run Store) bool { return run.Feed.ID == d.Feed.ID }))
		if d.Late {
			late++
		}
	}
	return runs, late
}

// wantAccounted fails unless each run has come once or lies in a gap, and exactly those that were kept have come.
func (p *past) wantAccounted(m *member, kept func(run int) bool) {
	p.t.Helper()
	got, _ := p.got(m)
	slices.Sort(got)
	var want []int
	for i, run := range p.runs {
		covers := func(gap Gap) bool {
			return gap.Feed == run.Feed || (gap.Feed == nil && !run.Feed.Started.Before(gap.From) && !run.Feed.Started.After(gap.Until))
		}
		if kept(i) {
			want = append(want, i)
		} else if !slices.ContainsFunc(m.told, covers) {
			p.t.Errorf("run %d is lost in silence", i)
		}
	}
	if !slices.Equal(got, want) || m.caughtUp != 1 {
		p.t.Errorf("got the runs %v and caught up %d times, want %v and once", got, m.caughtUp, want)
	}
}

func TestACatchUpOverManyFeedsHoldsFewOfThem(t *testing.T) {
	p := newPast(t, 5*feed.MaxPageFeeds)
	p.keep(p.first, everyRun)
	m := p.reader(Start{Since: p.since, Durable: true}, false)
	p.pass(3 * time.Second)
	p.wantAccounted(m, everyRun)
	if got, late := p.got(m); !slices.IsSorted(got) || late+len(m.told) > 0 {
		t.Errorf("got %v, %d of them late, and the gaps %v", got, late, m.told)
	}
	publisher := p.runs[0].Feed.Publisher
	feeds, spans := len(m.catalog.FeedsOf(publisher, testType)), m.saved.Streams[publisher].Unread
	if feeds > maxUnusedFeeds+1 || len(spans) != 1 || len(p.first.catalog.FeedsOf(publisher, testType)) > 0 {
		t.Errorf("the reader holds %d feeds, and its checkpoint has the spans %v", feeds, spans)
	}
}

func TestABadKeeperCostsBoundedWorkAndCausesNoSilence(t *testing.T) {
	const runs = 2*feed.MaxPageFeeds + 10
	hidden := func(run int) bool { return run%50 == 7 }
	for name, c := range map[string]struct {
		spoil func(*past)
		// kept says what the bad keeper does supply.
		kept func(run int) bool
	}{
		"lists feeds that it lacks": {func(p *past) {
			p.first.disk.lost = map[feed.ID]bool{}
			for _, run := range p.runs {
				p.first.disk.lost[run.Feed.ID] = true
			}
		}, func(int) bool { return false }},
		"hides some": {func(p *past) {
			p.first.disk = testDisk{}
			p.keep(p.first, func(run int) bool { return !hidden(run) })
		}, func(run int) bool { return !hidden(run) }},
		"promises more without end": {func(p *past) {
			p.first.disk.tamper = func(page *feed.Page) { page.Feeds, page.More = page.Feeds[:1], true }
		}, func(run int) bool { return run == runs-1 }},
		"lists backward": {func(p *past) {
			p.first.disk.tamper = func(page *feed.Page) { slices.Reverse(page.Feeds) }
		}, func(run int) bool { return run == runs-1 }},
	} {
		for _, honest := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, beside an honest one: %t", name, honest), func(t *testing.T) {
				p, kept := newPast(t, runs), c.kept
				p.keep(p.first, everyRun)
				c.spoil(p)
				if honest {
					p.keep(p.other, everyRun)
					kept = everyRun
				}
				m := p.reader(Start{Since: p.since.Add(time.Millisecond)}, true)
				p.pass(recovery.GapPatience + 5*time.Second)
				p.wantAccounted(m, kept)
				if pages, pulls := p.first.disk.pages, m.Stats().Requests; pages > 40 || pulls > 4*runs || len(m.told) > 3 {
					t.Errorf("%d pages, %d pulls and %d gaps", pages, pulls, len(m.told))
				}
				if honest && len(m.told) > 0 {
					t.Errorf("gaps %v, though a relay has everything", m.told)
				}
			})
		}
	}
}

// A publisher that has yet to hear of its revocation, or whose clock is ahead, replaces its head once more.
func TestAHeadThatIsLaterThanItsPublishersRevocationHidesNoHistory(t *testing.T) {
	for name, kept := range map[string]func(run int) bool{
		"all runs are kept":        everyRun,
		"the last run is not kept": func(run int) bool { return run < 2 },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPast(t, 3)
			p.keep(p.first, kept)
			m := p.readerWith(Start{Since: p.since}, true, &FeedState{Last: 9, Written: p.now.Add(time.Minute)})
			p.pass(2 * time.Minute)
			p.wantAccounted(m, kept)
			if slices.ContainsFunc(m.told, func(gap Gap) bool { return kept(2) || gap.Last > 1 }) {
				t.Errorf("the head's number was believed: %v", m.told)
			}
		})
	}
}

// A publisher that was cut off and one that has lost a grant both hold keys that a rotation has voided before their epoch.
func TestAFeedUnderVoidedKeysIsReadOnlyIfItsPublisherStillHasItsRights(t *testing.T) {
	for name, c := range map[string]struct {
		newKeys bool
		// change is how the new keys' advertisement differs.
		change func(*wire.Advertisement)
		want   []int
	}{
		"it goes on under the voided keys":    {},
		"it comes back with a narrower grant": {true, func(a *wire.Advertisement) { a.Grants = []string{"x = 0"} }, []int{2}},
		"it comes back without an attribute":  {true, func(a *wire.Advertisement) { a.Attributes = nil }, []int{2}},
		"it comes back with more":             {true, func(a *wire.Advertisement) { a.Grants = []string{""} }, []int{2, 0, 1}},
		"it comes back with as much":          {true, func(*wire.Advertisement) {}, []int{2, 0, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPast(t, 0)
			rights := func(a *wire.Advertisement) {
				a.Grants, a.Attributes = []string{"x <= 1"}, credentials.Attributes{"role": {"sensor"}}.Wire()
			}
			p.advertise(rights)
			p.runAgain()
			p.runAgain()
			p.keep(p.first, everyRun)
			later := credentials.Epoch{Slot: p.epoch.Slot, Generation: p.epoch.Generation + 1}
			p.rotations = cert.Rotations{{Generation: later.Generation, At: p.network.Calendar.Start(later.Slot - 1)}}
			m := p.reader(Start{Since: p.since}, false)
			m.SetConsumer(theConsumer, theSeat, Interests{p.epoch: {}, later: {}}, Start{})
			p.pass(time.Minute)
			p.wantAccounted(m, func(int) bool { return false })

			if c.newKeys {
				p.keys = p.network.Member("cron").WriterKeys(later, testType)
				p.advertise(rights)
				p.advertise(c.change)
			}
			next := p.runAgain()
			p.keep(p.first, func(run int) bool { return run == 2 })
			m.NoteFeed(next.Feed, FeedState{Last: 1, Closed: true, Written: p.now})
			p.pass(2 * time.Minute)
			if got, _ := p.got(m); !slices.Equal(got, c.want) {
				t.Errorf("got the runs %v, want %v", got, c.want)
			}
		})
	}
}

func TestTheBacklogTakesInWhatASilentPublisherTellsOfOnItsReturn(t *testing.T) {
	p := newPast(t, 1)
	p.keep(p.first, everyRun)
	p.pass(time.Minute)
	var m *member
	p.awayFor(p.first, time.Second, func() {
		m = p.readerWith(Start{Since: p.since}, false, &FeedState{Written: p.since})
		p.pass(time.Second)
		m.NoteFeed(p.runs[0].Feed, FeedState{Last: 1, Closed: true, Written: p.now})
	})
	if m.caughtUp > 0 {
		t.Error("it has caught up without the event")
	}
	p.pass(time.Minute)
	p.wantAccounted(m, everyRun)
}

func TestTheGapForExpiredHeadsEndsWhereRetentionBegins(t *testing.T) {
	p := newPast(t, 1)
	p.keep(p.first, everyRun)
	m := p.reader(Start{Since: p.now.Add(-2 * week)}, false)
	p.pass(time.Minute)
	if len(m.told) != 1 || m.told[0].Until.Sub(p.since.Add(-week)).Abs() > time.Minute {
		t.Errorf("told %+v, want one gap up to a week ago", m.told)
	}
}

func TestHolesShareOneDeadlineAndPastTheirLimitAreFinal(t *testing.T) {
	const holes = maxHoles + 3
	p := newPast(t, 2*holes)
	odd := func(run int) bool { return run%2 == 1 }
	p.keep(p.first, odd)
	p.keep(p.other, everyRun)
	var m *member
	p.awayFor(p.other, recovery.GapPatience+5*time.Second, func() { m = p.reader(Start{Since: p.since}, true) })
	p.wantAccounted(m, odd)
	final := slices.DeleteFunc(slices.Clone(m.told), func(gap Gap) bool { return gap.Open })
	if len(m.told) != holes+3 || len(final) != 3 {
		t.Fatalf("%d gaps, of which %d are final; want one for each of %d holes, and the oldest 3 again", len(m.told), len(final), holes)
	}

	m.NoteRelay(p.other.id, nil)
	p.pass(30 * time.Second)
	p.wantAccounted(m, func(run int) bool { return odd(run) || run > 2*3-1 })
	if _, late := p.got(m); late != maxHoles || len(m.told) != holes+3 {
		t.Errorf("%d events came late, after %d gaps", late, len(m.told))
	}
}

func TestAnOpenHoleIsAskedForAtAFallingRateUntilItExpires(t *testing.T) {
	p := newPast(t, 3)
	asked := 0
	p.loses = func(_, to *member, _ feed.Message) bool {
		if to == p.other {
			asked++
		}
		return to == p.other
	}
	m := p.reader(Start{Since: p.since}, true)
	var counts []int
	for range 3 {
		before := asked
		p.pass(10 * time.Minute)
		counts = append(counts, asked-before)
	}
	if len(m.told) != 1 || !m.told[0].Open || counts[2] == 0 || counts[2] > counts[0]/4 {
		t.Errorf("the gaps are %v, and the relay was asked %v times in each 10 minutes", m.told, counts)
	}
	p.now = p.now.Add(week + time.Hour)
	p.pass(lastRetry)
	asked = 0
	p.pass(2 * lastRetry)
	if asked > 0 {
		t.Errorf("the relay was asked %d times for what has expired", asked)
	}
}

func TestAKeeperThatGivesNoUsablePageIsWaitedForOnce(t *testing.T) {
	p := newPast(t, 12)
	odd := func(run int) bool { return run%2 == 1 }
	p.keep(p.first, odd)
	p.other.disk.tamper = func(page *feed.Page) { page.More = true }
	m := p.reader(Start{Since: p.since}, true)
	p.pass(recovery.GapPatience + 5*time.Second)
	p.wantAccounted(m, odd)
}

// A relay may lack a feed's close, which the next feed's header then makes up for. That can be on the next page, and a
// request for a page is easily dropped, since the catch-up itself uses up the reader's allowance at the relay.
func TestTheEndOfAPagesLastFeedWaitsForTheNextPage(t *testing.T) {
	for name, nextPageComes := range map[string]bool{"which comes late": true, "but not for ever": false} {
		t.Run(name, func(t *testing.T) {
			p := newPast(t, feed.MaxPageFeeds-1)
			lastOfPage := p.run(p.previous(), 1, 0, false)
			for range feed.MaxPageFeeds {
				p.runAgain()
			}
			p.keep(p.first, everyRun)
			p.loses = func(_, _ *member, m feed.Message) bool {
				return m.Frame.GetList().GetFromNs() >= lastOfPage.Feed.Started.UnixNano()
			}
			m := p.reader(Start{Since: p.since, Durable: true}, true)
			p.pass(5 * time.Second)
			kept := func(run int) bool { return run < feed.MaxPageFeeds || run == len(p.runs)-1 }
			if nextPageComes {
				p.loses, kept = nil, everyRun
			}
			p.pass(2 * recovery.GapPatience)
			p.wantAccounted(m, kept)
			inDoubt := slices.ContainsFunc(m.told, func(gap Gap) bool { return gap.Feed != nil && gap.Feed.ID == lastOfPage.Feed.ID })
			if got, late := p.got(m); inDoubt == nextPageComes || (nextPageComes && (!slices.IsSorted(got) || late+len(m.told) > 0)) {
				t.Errorf("got %v, %d of them late, and the gaps %v", got, late, m.told)
			}
		})
	}
}

func TestTheEndOfAFeedIsNotAskedForAgainWhileAPageIsAwaited(t *testing.T) {
	p := newPast(t, 0)
	p.run(p.previous(), 1, 0, false)
	p.runAgain()
	p.runAgain()
	notSecond := func(run int) bool { return run != 1 }
	p.keep(p.first, notSecond)
	// The other relay never lists, and near the end of the wait it stops answering altogether.
	began := p.now
	p.loses = func(_, to *member, m feed.Message) bool {
		return to == p.other && (m.Frame.GetList() != nil || p.now.Sub(began) > recovery.GapPatience-2*recovery.LackLife)
	}
	m := p.reader(Start{Since: p.since}, true)
	p.pass(recovery.GapPatience + 5*time.Second)
	p.wantAccounted(m, notSecond)
	if pulls := m.Stats().Requests; pulls > 10 {
		t.Errorf("%d pulls for two feeds", pulls)
	}
}
