package story

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

// This file draws what the features NewGrants and SchemaChanges add to a story.

var (
	vAttribute    = judge.Attribute{Name: "v", Field: "v"}
	wAttribute    = judge.Attribute{Name: "w", Field: "w"}
	siteAttribute = judge.Attribute{Name: "site", Field: "site", IsString: true, Separator: "/"}
)

func (d *drawer) drawChanges() {
	p := &d.plan
	// A replica that is promoted may have missed a change, and the judge could not tell which.
	p.Features = slices.DeleteFunc(p.Features, func(f Feature) bool { return f == Promotions })
	p.Features = append(p.Features,
		oneOf(d, []Feature{NewGrants}, []Feature{SchemaChanges}, []Feature{NewGrants, SchemaChanges})...)
	p.Layout = Layout{V: d.drawInteger(), Site: d.drawString(), Spare: p.Has(SchemaChanges)}
	d.layout = p.Layout
}

// drawUse also draws whether the attribute is required.
func (d *drawer) drawUse() (settings string, routes bool) {
	use := oneOf(d, "access", "access", "route", "filter")
	return fmt.Sprintf("use = %q, required = %t", use, d.chance(0.3)), use != "filter"
}

func (d *drawer) drawInteger() string {
	settings, routes := d.drawUse()
	if routes {
		settings += fmt.Sprintf(", min = %d, max = %d, step = %d", oneOf(d, 0, 0, 1), oneOf(d, 5, maxValue), oneOf(d, 1, 1, 2))
	}
	return settings
}

func (d *drawer) drawString() string {
	settings, routes := d.drawUse()
	if match := oneOf(d, ``, `"prefix"`, `"suffix"`, `"prefix", "suffix"`); routes && match != "" {
		settings += fmt.Sprintf(", match = [%s], depth = %d", match, 1+d.IntN(2))
	}
	return settings
}

// drawCorrection returns a layout that differs from another.
func (d *drawer) drawCorrection(old Layout) Layout {
	next := old
	for next == old || d.chance(0.3) {
		switch d.IntN(8) {
		case 0, 1, 2:
			next.V = d.drawInteger()
		case 3:
			next.W = d.drawInteger()
		case 4, 5:
			next.Site = d.drawString()
		case 6:
			next.Spare = false
		default:
			next.RelaysOnly = !next.RelaysOnly
		}
	}
	return next
}

// varySubscriber gives it a grant of any sort, and perhaps a filter whose seats depend on the attribute site.
func (d *drawer) varySubscriber(a *Actor) {
	a.Grant = d.drawAnyGrant()
	if d.chance(0.3) {
		a.Filter = judge.Both(a.Filter, d.drawSiteTest())
	}
}

func (d *drawer) drawNewcomer(name string) Actor {
	a := Actor{
		Name: name, Role: Subscriber, Newcomer: true, Type: oneOf(d, d.plan.subscribers()...).Type,
		Filter: d.drawFilter(), Durable: d.chance(0.6), Ordered: d.chance(0.25), All: d.chance(0.5),
	}
	if !a.All && d.chance(0.4) {
		a.LookBack = d.span(10*time.Second, day)
	}
	return a
}

// drawAnyGrant always allows v = 4, the first site and two values of w, so that no filter lies wholly outside it.
func (d *drawer) drawAnyGrant() judge.Condition {
	switch d.IntN(8) {
	case 0:
		return judge.Condition{}
	case 1, 2, 3:
		return d.drawTest()
	case 4:
		return judge.Either(d.drawTest(), judge.Both(d.drawTest(), d.drawTest()))
	}
	return judge.Both(d.drawTest(), d.drawTest())
}

func (d *drawer) drawTest() judge.Condition {
	other := oneOf(d, 0, 1, 2, 3, 5, 6, 7)
	return oneOf(d,
		d.drawRange(), d.drawRange(), d.drawSiteTest(), d.drawSiteTest(), compare("v", judge.NotEqual, other),
		judge.Compare(vAttribute, judge.In, "4", strconv.Itoa(other)), judge.Compare(wAttribute, judge.In, "0", "2"),
	)
}

func (d *drawer) drawSiteTest() judge.Condition {
	return oneOf(d,
		judge.Compare(siteAttribute, judge.In, sites[0], oneOf(d, sites[1:]...)),
		judge.Compare(siteAttribute, judge.NotEqual, oneOf(d, sites[1:]...)),
		judge.Compare(siteAttribute, judge.StartsWith, "a"),
		judge.Compare(siteAttribute, judge.EndsWith, "b"),
	)
}

// drawNewGrants fills in a step that changes a subscriber's grants.
func (d *drawer) drawNewGrants(a *actorState, step *Step) {
	grant := d.drawAnyGrant()
	// The pattern of a grant that somebody holds is in force already.
	if other := oneOf(d, d.actors...); len(other.grants) > 0 {
		grant = oneOf(d, other.grants...)
	}
	step.Grants = []judge.Condition{grant}
	if step.Action == Regrant {
		held := oneOf(d, a.grants...)
		step.Grants[0] = oneOf(d, grant, held, judge.Both(held, d.drawTest()), judge.Both(held, d.drawTest()))
		a.grants = step.Grants
		return
	}
	if d.chance(0.5) {
		step.Past = AllThePast
		// A time given to a grant that is held might close some of its past, which the judge does not follow.
		if d.chance(0.4) && !hasCondition(a.grants, grant) {
			step.Past = d.span(10*time.Second, day)
		}
	}
	a.grants = append(slices.Clone(a.grants), grant)
}

// drawChangeSpell puts changes between events, while a subscriber runs or is away and the publisher may be cut off. A
// random walk seldom has all of those together.
func (d *drawer) drawChangeSpell() {
	withRole := func(is func(Role) bool) *actorState {
		return oneOf(d, slices.DeleteFunc(slices.Clone(d.actors), func(a *actorState) bool { return !is(a.Role) })...)
	}
	pub := withRole(Role.isPublisher)
	d.try(d.primary, Reconnect)
	d.try(d.primary, Start)
	d.try(pub, Start, Wake)
	for range 2 {
		sub := withRole(func(r Role) bool { return r == Subscriber })
		d.try(pub, Publish)
		if d.chance(0.3) {
			d.try(pub, Cut)
		}
		if !d.try(sub, Invite) && !(d.chance(0.5) && d.try(sub, Widen, Regrant)) && !d.try(d.primary, ChangeSchema) {
			d.try(sub, Widen, Regrant)
		}
		if d.chance(0.5) {
			d.try(pub, Publish)
		}
		d.try(sub, Start)
		if d.try(pub, Publish) && d.chance(0.5) {
			d.plan.Steps[len(d.plan.Steps)-1].After += 8 * time.Second // By then a subscription has widened.
		}
		d.try(pub, Reconnect)
	}
}
