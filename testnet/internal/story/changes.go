package story

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/story/verdict"
)

// The operator backs up after each change of grants or of the schema, so that no restore undoes one.

// welcome has a newcomer join, for which the primary must be within reach.
func (o *operator) welcome(m *machine, step Step) error {
	o.primary.setCut(false)
	if err := o.primary.setFull(false); err != nil {
		return err
	}
	if err := o.primary.startReady(); err != nil {
		return err
	}
	m.lost = false
	grants := grantsOf(m, step)
	if err := o.noteGrants(m, step, grants.Since); err != nil {
		return err
	}
	if err := o.enrol(m, grants); err != nil {
		return err
	}
	return o.backUp()
}

func (o *operator) grant(m *machine, step Step) error {
	admin, err := o.admin()
	if err != nil {
		return err
	}
	grants := grantsOf(m, step)
	if err := admin.Grant(m.Name, grants); err != nil {
		return err
	}
	if err := o.noteGrants(m, step, grants.Since); err != nil {
		return err
	}
	return o.backUp()
}

func grantsOf(m *machine, step Step) keyserver.Grants {
	grants := keyserver.Grants{Replace: step.Action == Regrant}
	for _, g := range step.Grants {
		grants.Subscribe = append(grants.Subscribe, grantText(m.Type, g))
	}
	switch {
	case step.Past == AllThePast:
		grants.Since = keyserver.SinceAll
	case step.Past > 0:
		grants.Since = time.Now().Add(-step.Past)
	}
	return grants
}

// noteGrants enters a step's grants in the history.
func (o *operator) noteGrants(m *machine, step Step, since time.Time) error {
	admin, err := o.admin()
	if err != nil {
		return err
	}
	now := time.Now()
	var opens time.Time
	switch {
	case step.Past == 0:
		opens, err = admin.EpochStart(now)
	case step.Past != AllThePast:
		opens, err = admin.EpochStart(since)
	}
	o.recorder.edit(func(*verdict.History) {
		var kept []judge.Condition
		for _, g := range m.record.Grants {
			switch {
			case !g.Until.IsZero():
			case step.Action == Regrant && !hasCondition(step.Grants, g.Allows):
				g.Until = now
			default:
				kept = append(kept, g.Allows)
			}
		}
		for _, allows := range step.Grants {
			if step.Past > 0 || !hasCondition(kept, allows) {
				m.record.Grants = append(m.record.Grants,
					&verdict.Grant{Allows: allows, From: now, Opens: opens, OverPast: step.Past > 0})
			}
		}
	})
	return err
}

func hasCondition(all []judge.Condition, c judge.Condition) bool {
	return slices.ContainsFunc(all, func(other judge.Condition) bool { return other.String() == c.String() })
}

func (o *operator) changeSchema(next Layout) error {
	admin, err := o.admin()
	if err != nil {
		return err
	}
	var retire []string
	for _, t := range o.types {
		if o.layout.Spare && !next.Spare {
			retire = append(retire, t.Name+".spare")
		}
	}
	o.layout = next
	if _, err := admin.ChangeSchema(next.schema(o.types), retire...); err != nil {
		return err
	}
	return o.backUp()
}
