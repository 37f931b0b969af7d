package story

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

const (
	day = 24 * time.Hour
	// longestSleep is the longest absence that a machine sleeps through. Its timers go
	// on firing in the simulation, so a longer one would cost too much.
	longestSleep = 20 * time.Minute
	// standInDelay is how long a one-shot run takes while the key server is down, since its dials must time out.
	standInDelay = 21 * time.Second
	// Every so many stories have the feature Offline. They are picked by number, so that a search can take only those.
	offlineEvery = 8
	// Every so many have NewGrants, SchemaChanges or both.
	changesEvery = 5
	// Every so many have Rekeys, beginning with firstRekeys.
	rekeysEvery, firstRekeys = 7, 5
)

// odds has each feature, and the share of stories that have it.
var odds = []struct {
	feature Feature
	share   float64
}{
	{Stored, 0.7}, {LongRunning, 0.5}, {Cron, 0.5}, {Filters, 0.5}, {Grants, 0.3}, {ShortRetention, 0.25},
	{Absences, 0.8}, {Kills, 0.6}, {Cuts, 0.25}, {Sleeps, 0.25}, {FullDisks, 0.25},
	{RelayTrouble, 0.6}, {ServerTrouble, 0.5}, {Revocations, 0.25}, {Restores, 0.2}, {Rebuilds, 0.25}, {Promotions, 0.2},
	{LostHeads, 0.2}, {OldCopies, 0.2},
}

// Draw returns the plan of a story, which depends on nothing but its number.
func Draw(number uint64) Plan {
	d := &drawer{Rand: rand.New(rand.NewPCG(number, 0)), plan: Plan{Number: number}}
	for _, o := range odds {
		if d.chance(o.share) {
			d.plan.Features = append(d.plan.Features, o.feature)
		}
	}
	if number%offlineEvery == offlineEvery-1 {
		d.plan.Features = append(d.plan.Features, Offline)
	}
	if number%rekeysEvery == firstRekeys {
		d.plan.Features = append(d.plan.Features, Rekeys)
	}
	d.drawSettings()
	if number%changesEvery == 0 {
		d.drawChanges()
	}
	d.drawActors()
	for length := 15 + d.IntN(20); len(d.plan.Steps) < length; {
		d.drawStep()
	}
	if d.plan.Has(Offline) {
		d.drawOfflineSpell()
	}
	if d.plan.Has(NewGrants, SchemaChanges) {
		d.drawChangeSpell()
	}
	if d.plan.Has(Rekeys) {
		d.drawRekeySpell()
	}
	d.drawEnding()
	if d.chance(0.6) {
		d.plan.Features = append(d.plan.Features, RecoveryKey)
	}
	return d.plan
}

// A drawer makes a plan by a random walk. It follows the state that its steps leave
// each actor in, so as to draw only steps that do something.
type drawer struct {
	*rand.Rand
	plan    Plan
	actors  []*actorState
	primary *actorState
	layout  Layout
}

type actorState struct {
	Actor
	// zeal is how much of the story the actor tends to run for. It scales the odds of its starts and stops.
	zeal                       float64
	running, cut, asleep, full bool
	// revoked members still run, so that the judge sees what they get. A lost machine does not.
	revoked, lost bool
	// grants are a subscriber's. A newcomer has none until it is invited.
	grants []judge.Condition
}

func (d *drawer) chance(share float64) bool { return d.Float64() < share }

func oneOf[T any](d *drawer, choices ...T) T { return choices[d.IntN(len(choices))] }

// span draws a duration of which each order of magnitude is as likely.
func (d *drawer) span(least, most time.Duration) time.Duration {
	drawn := time.Duration(float64(least) * math.Pow(float64(most)/float64(least), d.Float64()))
	return drawn.Round(min(least, time.Second))
}

func (d *drawer) drawSettings() {
	p := &d.plan
	p.Epoch = oneOf(d, 30*time.Second, 2*time.Minute, 10*time.Minute, time.Hour)
	p.Prefetch = time.Duration(oneOf(d, 1, 1, 1, 3)) * p.Epoch
	for _, name := range []string{"a", "b", "c"}[:oneOf(d, 1, 1, 2, 2, 3)] {
		retain := 30 * day
		if p.Has(ShortRetention) {
			retain = d.span(time.Minute, 2*time.Hour)
		}
		p.Types = append(p.Types, Type{name, retain})
	}
}

func (d *drawer) drawActors() {
	p := &d.plan
	add := func(a Actor) {
		p.Actors = append(p.Actors, a)
		running := a.Role.isServer() || a.Role == Relay
		state := &actorState{Actor: a, running: running, zeal: oneOf(d, 0.25, 1, 2)}
		if a.Role == Subscriber && !a.Newcomer {
			state.grants = []judge.Condition{a.Grant}
		}
		d.actors = append(d.actors, state)
	}
	add(Actor{Name: "keys", Role: KeyServer})
	d.primary = d.actors[0]
	if p.Has(Promotions) {
		add(Actor{Name: "replica", Role: Replica})
	}
	relays := oneOf(d, 0, 1, 1, 1, 1, 2)
	if relays == 0 {
		p.Features = slices.DeleteFunc(p.Features, func(f Feature) bool { return f == Stored || f == RelayTrouble })
	}
	for i := range relays {
		add(Actor{Name: fmt.Sprint("relay", i+1), Role: Relay})
	}
	for i := range 1 + d.IntN(2) {
		a := Actor{Name: fmt.Sprint("pub", i+1), Role: OneShot, Grant: d.drawGrant()}
		if p.Has(LongRunning) && d.chance(0.6) {
			a.Role = Daemon
		}
		add(a)
	}
	for i := range 1 + d.IntN(3) {
		a := Actor{Name: fmt.Sprint("sub", i+1), Role: Subscriber, Type: oneOf(d, p.Types...).Name, Grant: d.drawGrant()}
		a.Filter, a.Durable, a.Ordered = d.drawFilter(), d.chance(0.7), d.chance(0.25)
		if d.chance(0.5) {
			a.LookBack = d.span(time.Minute, 10*day)
		} else {
			// The first always has a past, or the story might have nothing to judge.
			a.All = d.chance(0.6) || i == 0 && !a.Durable
		}
		if p.Has(NewGrants, SchemaChanges) {
			d.varySubscriber(&a)
		}
		add(a)
	}
	for i := 0; p.Has(NewGrants) && i < 2; i++ {
		add(d.drawNewcomer(fmt.Sprint("new", i+1)))
	}
}

func compare(attribute string, op judge.Op, operand int) judge.Condition {
	return judge.Compare(judge.Attribute{Name: attribute, Field: attribute}, op, strconv.Itoa(operand))
}

// drawGrant and drawFilter always allow v = 4, so that no filter lies wholly outside a grant.
func (d *drawer) drawGrant() judge.Condition {
	if !d.plan.Has(Grants) || d.chance(0.3) {
		return judge.Condition{}
	}
	return d.drawRange()
}

func (d *drawer) drawFilter() judge.Condition {
	if !d.plan.Has(Filters) {
		return judge.Condition{}
	}
	return oneOf(d,
		d.drawRange(),
		judge.Either(d.drawRange(), compare("v", judge.Equal, d.IntN(maxValue+1))),
		judge.Both(d.drawRange(), compare("w", judge.NotEqual, d.IntN(3))),
	)
}

func (d *drawer) drawRange() judge.Condition {
	return oneOf(d, compare("v", judge.AtLeast, 1+d.IntN(4)), compare("v", judge.AtMost, 4+d.IntN(3)))
}

// A choice is a step that could come next.
type choice struct {
	weight float64
	action Action
	actor  *actorState
	needs  []Feature
}

func (d *drawer) allowed(c choice) bool {
	return !slices.ContainsFunc(c.needs, func(f Feature) bool { return !d.plan.Has(f) })
}

func (d *drawer) drawStep() {
	choices := []choice{{1.5, Absence, nil, []Feature{Absences}}}
	for _, a := range d.actors {
		choices = append(choices, d.choicesOf(a)...)
	}
	choices = slices.DeleteFunc(choices, func(c choice) bool { return !d.allowed(c) })
	var total float64
	for _, c := range choices {
		total += c.weight
	}
	left := d.Float64() * total
	for _, c := range choices {
		left -= c.weight
		if left < 0 {
			d.take(c)
			return
		}
	}
}

// trouble returns the features that it takes for a fault to strike an actor.
func (a *actorState) trouble(fault ...Feature) []Feature {
	switch {
	case a.Role.isServer():
		return append(fault, ServerTrouble)
	case a.Role == Relay:
		return append(fault, RelayTrouble)
	}
	return fault
}

func (d *drawer) choicesOf(a *actorState) (choices []choice) {
	offer := func(possible bool, weight float64, action Action, needs ...Feature) {
		if possible && !a.lost {
			choices = append(choices, choice{weight, action, a, needs})
		}
	}
	if a.Role == Subscriber && a.grants == nil {
		offer(d.primary.running && !d.primary.cut, 1, Invite, NewGrants)
		return choices
	}
	atEdge := a.Role.isPublisher() || a.Role == Subscriber
	active := (a.running || a.Role == OneShot) && !a.asleep

	offer(!a.running && a.Role == Daemon, 5, Start)
	offer(!a.running && !a.Role.isPublisher(), 3*a.zeal, Start)
	offer(active && a.Role.isPublisher(), 5, Publish)
	offer(a.running, 0.6/a.zeal, Stop, a.trouble()...)
	offer(active, 0.4/a.zeal, Kill, a.trouble(Kills)...)
	offer(active && !a.cut, 0.5, Cut, a.trouble(Cuts)...)
	offer(a.cut, 3, Reconnect, Cuts)
	offer(a.running && atEdge && !a.asleep, 1, Sleep, Sleeps)
	offer(a.asleep, 2, Wake, Sleeps)
	offer(!a.full, 0.5, Fill, a.trouble(FullDisks)...)
	offer(a.full, 3, Free, FullDisks)
	offer(atEdge && !a.revoked, 0.2, Revoke, Revocations)
	offer(a.Role == Subscriber && !a.revoked, 0.7, Widen, NewGrants)
	offer(a.Role == Subscriber && !a.revoked, 0.7, Regrant, NewGrants)
	offer(a == d.primary, 2, ChangeSchema, SchemaChanges)
	offer(a == d.primary && d.plan.Has(Restores, Rebuilds), 0.5, Backup)
	offer(a == d.primary, 0.7, Rekey, Rekeys)
	offer(a == d.primary, 1, Restore, Restores)
	offer(a == d.primary, 1, Rebuild, Rebuilds)
	offer(a.Role == Replica && a != d.primary, 0.7, Promote, Promotions)
	offer(a == d.primary, 1, LoseHeads, LostHeads)
	offer(a.Role.isPublisher() && !a.running, 0.7, Copy, OldCopies)
	offer(a.Role.isPublisher() && !a.running, 1, PutBack, OldCopies)
	return choices
}

// take adds a step to the plan, and follows its effect.
func (d *drawer) take(c choice) {
	if c.action == Absence {
		d.takeAbsence(c.needs)
		return
	}
	a := c.actor
	step := Step{After: d.drawPause(), Action: c.action, Actor: a.Name, Needs: c.needs}
	switch c.action {
	case Start, Stop, Kill:
		a.running, a.asleep = c.action == Start, false
	case Publish:
		step.Bursts = d.drawBursts(a)
	case Cut, Reconnect:
		a.cut = c.action == Cut
	case Sleep, Wake:
		a.asleep = c.action == Sleep
	case Fill, Free:
		a.full = c.action == Fill
	case Revoke:
		a.revoked = true
	case Invite, Widen, Regrant:
		d.drawNewGrants(a, &step)
	case ChangeSchema:
		d.layout = d.drawCorrection(d.layout)
		step.Layout = d.layout
	case Restore, Rebuild, LoseHeads:
		a.running = true
	case Promote:
		d.primary.lost, d.primary.running = true, false
		d.primary, a.running = a, true
	}
	d.plan.Steps = append(d.plan.Steps, step)
	// An operator who forgets this backup may lose the new master key.
	if c.action == Rekey && d.chance(0.6) {
		d.try(a, Backup)
	}
}

// drawOfflineSpell cuts a publisher off for long enough that epochs may end, keys be rotated and subscriptions start
// without its knowledge. A random walk mends a cut within seconds.
func (d *drawer) drawOfflineSpell() {
	publishers := slices.DeleteFunc(slices.Clone(d.actors), func(a *actorState) bool { return !a.Role.isPublisher() })
	pub := oneOf(d, publishers...)
	take := func(action Action, a *actorState, wait time.Duration) {
		d.take(choice{action: action, actor: a, needs: []Feature{Offline}})
		d.plan.Steps[len(d.plan.Steps)-1].After += wait
	}
	d.try(d.primary, Start)
	d.try(pub, Reconnect)
	d.try(pub, Start, Wake)
	take(Publish, pub, time.Second)
	take(Cut, pub, time.Second)
	if d.chance(0.7) {
		take(Rotate, d.primary, 0)
	}
	for range 1 + d.IntN(3) {
		wait := d.span(30*time.Second, 2*time.Minute)
		if sub := oneOf(d, d.actors...); sub.grants != nil && !sub.running {
			take(Start, sub, wait)
			wait = 0
		} else {
			d.try(sub, Start, Stop, Kill)
		}
		take(Publish, pub, wait)
	}
	take(Reconnect, pub, d.span(time.Second, 2*time.Minute))
	if d.chance(0.7) {
		take(Publish, pub, d.span(time.Second, time.Minute))
	}
}

// drawEnding has key servers, relays and subscribers come back in any order, often after one more absence.
func (d *drawer) drawEnding() {
	switch {
	case d.chance(0.35):
		d.drawLastEvents()
	case d.plan.Has(Absences) && d.chance(0.3):
		d.takeAbsence([]Feature{Absences})
	}
	for _, i := range d.Perm(len(d.actors)) {
		if a := d.actors[i]; !a.running && !a.lost && !a.Role.isPublisher() && (!a.Newcomer || a.grants != nil) {
			d.take(choice{action: Start, actor: a})
		}
	}
}

// drawLastEvents has a publisher's last events go out unseen, and those who have its head lose it. A
// random walk seldom does that, as a later run of the publisher puts the head back.
func (d *drawer) drawLastEvents() {
	d.tryAll(Subscriber, Stop, Kill)
	d.tryAll(Relay, Start)
	unrecorded := d.chance(0.4) && d.try(d.primary, Stop, Kill)
	d.tryAll(OneShot, Publish)
	d.tryAll(Daemon, Publish)
	next := len(d.plan.Steps)
	for _, role := range []Role{Daemon, Relay, Replica} {
		d.tryAll(role, Stop, Kill)
	}
	if !unrecorded {
		d.try(d.primary, Rebuild, LoseHeads, Restore)
	} else if next < len(d.plan.Steps) {
		d.plan.Steps[next].After += standInDelay
	}
}

// try takes one of some actions, and reports whether the story allows any just now.
func (d *drawer) try(a *actorState, actions ...Action) bool {
	choices := slices.DeleteFunc(d.choicesOf(a), func(c choice) bool {
		return !d.allowed(c) || !slices.Contains(actions, c.action)
	})
	if len(choices) > 0 {
		d.take(oneOf(d, choices...))
	}
	return len(choices) > 0
}

func (d *drawer) tryAll(role Role, actions ...Action) {
	for _, a := range d.actors {
		if a.Role == role {
			d.try(a, actions...)
		}
	}
}

// missesRelay reports whether the last step started a subscriber while a relay is away.
func (d *drawer) missesRelay() bool {
	if len(d.plan.Steps) == 0 {
		return false
	}
	last := d.plan.Steps[len(d.plan.Steps)-1]
	started := func(a *actorState) bool { return a.Role == Subscriber && a.Name == last.Actor && last.Action == Start }
	away := func(a *actorState) bool { return a.Role == Relay && (!a.running || a.cut) }
	return slices.ContainsFunc(d.actors, started) && slices.ContainsFunc(d.actors, away)
}

// drawPause is mostly short, so that steps overlap and running nodes cost little. But a subscriber
// that misses a relay is often left to wait until it reports a gap.
func (d *drawer) drawPause() time.Duration {
	if d.missesRelay() && d.chance(0.5) {
		return d.span(18*time.Second, 40*time.Second)
	}
	if d.chance(0.15) {
		return d.span(5*time.Second, 90*time.Second)
	}
	return d.span(10*time.Millisecond, 5*time.Second)
}

// takeAbsence first has processes stop or crash in any order. Those stay down until a
// later step starts them, and so also come back in any order.
func (d *drawer) takeAbsence(needs []Feature) {
	length := d.span(3*time.Minute, 3*day)
	for _, i := range d.Perm(len(d.actors)) {
		a := d.actors[i]
		stop := choice{action: Stop, actor: a, needs: a.trouble()}
		kill := choice{action: Kill, actor: a, needs: a.trouble(Kills)}
		switch {
		case !a.running || !d.allowed(stop):
		case a.asleep && d.chance(0.5):
			length = min(length, longestSleep)
		case d.allowed(kill) && d.chance(0.5):
			d.take(kill)
		default:
			d.take(stop)
		}
	}
	d.plan.Steps = append(d.plan.Steps, Step{After: d.drawPause(), Action: Absence, Length: length, Needs: needs})
}

func (d *drawer) drawBursts(a *actorState) []Burst {
	bursts := make([]Burst, 1)
	if a.Role == OneShot && d.plan.Has(Cron) {
		bursts = make([]Burst, oneOf(d, 1, 1, 2, 3, 5))
	}
	typ, stored := oneOf(d, d.plan.Types...).Name, d.plan.Has(Stored) && d.chance(0.8)
	// Events of a type that nobody reads are only background.
	if reader := oneOf(d, d.plan.subscribers()...); d.chance(0.7) {
		typ = reader.Type
	}
	for i := range bursts {
		bursts[i] = Burst{Type: typ, Stored: stored, Padding: oneOf(d, 0, 0, 0, 6000)}
		for range oneOf(d, 1, 2, 4, 8) {
			bursts[i].Values = append(bursts[i].Values, d.IntN(maxValue+1))
		}
	}
	return bursts
}
