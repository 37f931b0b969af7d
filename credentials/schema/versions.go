package schema

import (
	"math"
	"slices"
	"sync"
)

// A life is all the definitions that an attribute has had.
type life struct {
	since  uint32
	former []period
	// present is nil if the attribute is retired.
	present *Attribute
}

// A period is a definition, and the first generation that has it no more. Its Attribute is nil if that was retired.
type period struct {
	*Attribute
	until uint32
}

// at returns the definition that was in force in a generation or, if there was none, the last before it.
func (l life) at(generation uint32) (a *Attribute, retired bool) {
	var last *Attribute
	a = l.present
	for _, p := range l.former {
		if generation < p.until {
			a = p.Attribute
			break
		}
		if p.Attribute != nil {
			last = p.Attribute
		}
	}
	if a == nil {
		return last, true
	}
	return a, false
}

// A version is a type as it was before a generation. Most are never asked for, so each is built on demand.
type version struct {
	until uint32
	get   func() *Type
}

// At returns the type as it was in a generation of keys, but for its retention. It is t itself if nothing else has
// changed since.
func (t *Type) At(generation uint32) *Type {
	for _, v := range t.earlier {
		if generation < v.until {
			return v.get()
		}
	}
	return t
}

// setVersions gives the type its present attributes, and a version for the time before each change in its history.
func (t *Type) setVersions(lives []life) {
	changes := slices.Concat(t.history.GetForwardersChanged(), t.history.GetRetiredChanged())
	for _, l := range lives {
		if l.since > 0 {
			changes = append(changes, l.since)
		}
		for _, p := range l.former {
			changes = append(changes, p.until)
		}
	}
	slices.Sort(changes)
	for i, until := range slices.Compact(changes) {
		t.earlier = append(t.earlier, version{until, sync.OnceValue(func() *Type {
			then, generation := *t, until-1
			then.earlier = t.earlier[:i]
			then.RelaysOnly = t.RelaysOnly != turnedAfter(t.history.GetForwardersChanged(), generation)
			then.Retired = t.Retired != turnedAfter(t.history.GetRetiredChanged(), generation)
			then.setAttributes(lives, generation)
			return &then
		})})
	}
	t.setAttributes(lives, math.MaxUint32)
}

// turnedAfter reports whether a setting with two values had the other one in a generation, given when it changed.
func turnedAfter(changes []uint32, generation uint32) (turned bool) {
	for _, change := range changes {
		if change > generation {
			turned = !turned
		}
	}
	return turned
}

// setAttributes gives the type copies of the attributes of a generation, each with its place there.
func (t *Type) setAttributes(lives []life, generation uint32) {
	t.Attributes, t.byName, t.byField = nil, map[string]*Attribute{}, map[string]*Attribute{}
	var retired []*Attribute
	for _, l := range lives {
		definition, isRetired := l.at(generation)
		if l.since > generation || definition == nil {
			continue
		}
		a := new(*definition)
		a.Since, a.Retired, t.byName[a.Name] = l.since, isRetired, a
		if isRetired {
			retired = append(retired, a)
		} else {
			t.Attributes, t.byField[a.Field] = append(t.Attributes, a), a
		}
	}
	for i, a := range slices.Concat(t.Attributes, retired) {
		a.Index = i
	}
}
