package sim

import (
	"fmt"
	"math/rand/v2"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// listVersion is that of every list. A network's patterns are all in force from its start.
const listVersion = 1

// grantedBoxes and grantedHalves are the ranges that grants may have. They are few, so that runs share their curve work.
var (
	grantedBoxes = []want{
		{x: &span{0, 127}, y: &span{0, 7}}, {x: &span{64, 191}, y: &span{4, 11}}, {x: &span{100, 255}, y: &span{0, 12}},
		{x: &span{0, 200}, y: &span{8, 15}},
	}
	grantedHalves = []*span{{0, xCells/2 - 1}, {xCells / 2, xCells - 1}}
)

// drawGrant returns a box, or half of x for a symbol and perhaps the next. None of those is plain.
func drawGrant(random *rand.Rand, symbol int) want {
	w := want{x: grantedHalves[random.IntN(len(grantedHalves))], symbol: symbol, andNext: random.IntN(4) == 0}
	if random.IntN(2) == 0 {
		w = grantedBoxes[random.IntN(len(grantedBoxes))]
	}
	w.granted = true
	return w
}

// patterns are a network's list, as its key server keeps it and as a publisher indexes it.
type patterns struct {
	space *credentials.Space
	list  *credentials.List
	index *credentials.Index
}

// newPatterns returns the list that covers some grants.
func newPatterns(space *credentials.Space, grants ...want) (p *patterns, err error) {
	p = &patterns{space: space, list: credentials.NewList(nil, 0)}
	for _, w := range grants {
		condition, err := p.parse(w)
		if err != nil {
			return nil, err
		}
		if _, err := p.list.Add(space, credentials.Grant{Type: space.Type, Filter: condition}, listVersion); err != nil {
			return nil, err
		}
	}
	p.index, err = credentials.NewIndex(space, p.list.Patterns())
	return p, err
}

// sampleGrants has a grant with each pattern that drawGrant can need.
func sampleGrants() (grants []want) {
	for _, half := range grantedHalves {
		grants = append(grants, want{x: half, symbol: 1})
	}
	return append(grants, grantedBoxes...)
}

func (p *patterns) parse(w want) (*filter.Expr, error) {
	condition, err := filter.Parse(p.space.Type, w.filter())
	if err != nil {
		return nil, fmt.Errorf("filter %q: %w", w.filter(), err)
	}
	return condition, nil
}

func (p *patterns) plan(w want) (credentials.Plan, error) {
	wanted, err := p.parse(w)
	if err != nil {
		return credentials.Plan{}, err
	}
	granted := filter.Combine(filter.And)
	if w.granted {
		wanted, granted = granted, wanted
	}
	plan, err := p.space.Plan(wanted, []credentials.Grant{{Type: p.space.Type, Filter: granted}}, p.list)
	if err == nil && plan.Unserved {
		err = fmt.Errorf("grant %q: the list lacks its pattern", w.filter())
	}
	return plan, err
}

func (p *patterns) forPublisher(generation uint32) *feed.List {
	list, err := feed.NewList(p.space,
		&wire.PatternList{Type: typeName, Generation: generation, Version: listVersion, Patterns: p.list.Patterns()})
	if err != nil {
		panic(err) // newPatterns has indexed the same list.
	}
	return list
}

// inSeat reports whether an event lies in a seat's credential.
func (p *patterns) inSeat(seat credentials.Credential, values schema.Values) bool {
	if seat.Dimension != credentials.GrantTree {
		return seat.Contains(p.space.Leaf(seat.Dimension, values))
	}
	for name := range credentials.Names(string(p.index.AppendMatches(nil, values, p.space.Carried(values)))) {
		if p.index.Reader(name) == seat {
			return true
		}
	}
	return seat.Path == ""
}
