package story

import "time"

// drawRekeySpell puts a rekey between events, while a member may be away and so miss it. A random walk seldom has
// those together, or a restore close to a rekey.
func (d *drawer) drawRekeySpell() {
	publish := func() {
		d.tryAll(OneShot, Publish)
		d.tryAll(Daemon, Publish)
	}
	d.tryAll(Daemon, Start, Wake)
	if d.chance(0.6) {
		d.tryAll(Subscriber, Start)
	}
	publish()
	absent := oneOf(d, d.actors...)
	if d.chance(0.6) {
		d.try(absent, Stop, Kill, Cut, Sleep)
	}
	if d.chance(0.3) {
		d.try(d.primary, Stop, Kill, Restore, Rebuild)
	}
	d.try(d.primary, Rekey)
	if d.chance(0.3) {
		publish()
	}
	d.try(d.primary, Start)
	publish()
	if d.chance(0.5) {
		d.plan.Steps[len(d.plan.Steps)-1].After += d.span(time.Second, time.Minute)
	}
	if d.chance(0.4) && d.try(d.primary, Restore, Rebuild) {
		publish()
	}
	d.try(absent, Start, Reconnect, Wake)
}
