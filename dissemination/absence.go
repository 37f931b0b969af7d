package dissemination

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
)

// bulletinLag is how long after an absence a bulletin may still come that says that heads were lost during it.
const bulletinLag = time.Minute

// An absence is a time during which a consumer did not read the directory: before it started, or while it was cut off.
// Afterwards the publishers' heads show what it has missed, unless some of them have expired or been lost. Only then
// does it survey the relays, and report a possible gap if that does not settle the question.
type absence struct {
	// synced is the last reading of the directory that the consumer knows of. returning is set until the time before it
	// started has been looked at.
	synced    time.Time
	returning bool
	// from and until bound the last absence, for as long as it may still prove to need a survey or a gap.
	from, until time.Time
	// untold has the gaps that wait for the consumer to be ready.
	untold []Gap

	// survey is nil unless some relay has yet to answer. It is pursued until surveyEnds, and again from surveyAgain, both
	// by Clock.Awake. surveyEnds is zero before the seat can ask.
	survey                               *recovery.Survey
	surveyEnds, surveyAgain, surveyPause time.Duration
	// owesGap is set if the consumer must be told when the survey is not answered in time. unsurveyed is then set to the
	// end of the absence. surveyed is set once it has been pursued for the first time, or if none is needed.
	owesGap, surveyed bool
	unsurveyed        time.Time
	// Publishers that started a feed before distrustUntil may not have known of all their earlier ones.
	distrustUntil time.Time
}

// distrusts reports whether a feed's header may pass over another feed that had events.
func (a *absence) distrusts(f *catalog.Feed) bool { return f.Started.Before(a.distrustUntil) }

// lastSynced returns when the consumer last knew of all heads, or was told that it might not.
func (a *absence) lastSynced() time.Time {
	if a.owesGap || len(a.untold) > 0 {
		return a.from
	}
	return a.synced
}

// reviewAbsence notes the latest reading of the directory, and what follows if the one before was long ago.
func (c *consumer) reviewAbsence() {
	a, now := &c.absence, c.catalog.Synced().Round(0)
	if a.returning {
		now = latest(now, c.window.added)
	}
	if a.returning || now.Sub(a.synced) > catalog.SilenceLimit {
		if !a.owesGap {
			a.from = a.synced
		}
		a.until, a.returning = now, false
		c.reviewExpiry()
	}
	a.synced = latest(a.synced, now)
	if !a.until.IsZero() && a.synced.Sub(a.until) <= bulletinLag && !a.owesGap {
		c.reviewLosses()
	}
	if a.survey == nil && !a.unsurveyed.IsZero() {
		c.startSurvey(false)
	}
	if c.started {
		for _, gap := range a.untold {
			c.sink.reportGap(gap)
		}
		c.moved, a.untold = c.moved || len(a.untold) > 0, nil
	}
}

// reviewExpiry is for an absence so long that heads may have come and expired. If retention was raised meanwhile,
// relays may have events of those.
func (c *consumer) reviewExpiry() {
	a := &c.absence
	through, missed := c.catalog.MayHaveMissedHeads(c.seat.typ, a.synced, a.until)
	if !missed {
		return
	}
	c.startSurvey(c.window.retainedOnly)
	if !c.window.retainedOnly {
		a.untold = append(a.untold, Gap{Possible: true, From: c.window.notBefore, Until: through})
	}
}

func (c *consumer) reviewLosses() {
	a := &c.absence
	inDoubt, acknowledged := c.catalog.HeadsInDoubt(a.from, a.until)
	switch {
	case !inDoubt:
		return
	case len(c.catalog.Relays()) > 0:
		c.startSurvey(true)
		if acknowledged {
			a.distrustUntil = a.until
		}
		return
	case acknowledged:
		// Only the publishers know what they published, and each puts its head back when it next starts.
		a.untold = append(a.untold, Gap{Possible: true, Open: c.takesLate(), From: a.from, Until: a.until})
	}
	a.until = time.Time{}
}

func (c *consumer) startSurvey(owesGap bool) {
	a := &c.absence
	a.owesGap, a.surveyed, a.surveyEnds, a.surveyPause = a.owesGap || owesGap, false, 0, 0
	a.survey = c.seat.recovery.NewSurvey(func(found []*catalog.Feed) {
		for _, known := range found {
			c.follow(known)
		}
		c.wake()
	})
	c.wake()
}

// surveying reports whether heads may be missing that a relay is about to supply.
func (a *absence) surveying() bool { return a.survey != nil && !a.surveyed }

// pursueSurvey asks the relays that have not answered, at a falling rate once the consumer has been told.
func (c *consumer) pursueSurvey() {
	a, awake := &c.absence, c.seat.clock.Awake
	switch {
	case a.survey == nil:
		return
	case a.surveyEnds == 0 && a.owesGap:
		a.surveyEnds = awake + recovery.GapPatience
	case a.surveyEnds == 0 || (a.surveyed && awake >= a.surveyAgain):
		a.surveyEnds = awake + recovery.RetryPatience
		a.surveyPause = min(max(2*a.surveyPause, firstRetry), lastRetry)
		a.surveyAgain = a.surveyEnds + a.surveyPause
	case awake > a.surveyEnds:
		c.leaveSurveyUnanswered()
		return
	}
	if a.survey.Pursue() {
		a.survey, a.owesGap, a.unsurveyed, a.until, c.moved = nil, false, time.Time{}, time.Time{}, true
		c.wake()
	}
}

func (c *consumer) leaveSurveyUnanswered() {
	a := &c.absence
	if a.owesGap {
		c.sink.reportGap(Gap{Possible: true, Open: c.takesLate(), From: a.from, Until: a.until})
	}
	if !a.surveyed {
		a.unsurveyed = latest(a.unsurveyed, a.until)
		a.owesGap, a.surveyed, a.until, a.distrustUntil, c.moved = false, true, time.Time{}, time.Time{}, true
		for _, l := range c.lanes {
			l.review()
		}
		c.wake()
	}
	if a.unsurveyed.Before(c.catalog.Oldest(c.seat.typ, c.seat.clock.Now)) {
		a.survey, a.unsurveyed, c.moved = nil, time.Time{}, true
	}
}
