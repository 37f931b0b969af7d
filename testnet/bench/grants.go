package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// A policy is a set of members with conditional grants, and the events that go with it. Every member is invited, so that
// events are locked to all the grants. The first few run, and subscribe to all that they may read.
type policy struct {
	typ     string
	members int
	// filters are a member's grants, and covers says the same without Hedgerow.
	filters func(member int) []string
	covers  func(member int, v values) bool
	values  func(n int) values
	// quoted says which attributes are strings.
	quoted [3]bool
	// warmUp is how many events it takes to meet each value.
	warmUp int
}

// randomValues returns the same values whenever it is given the same n.
func randomValues(n int, limits values) (v values) {
	bits := rand.NewPCG(uint64(n), 1).Uint64()
	for i, limit := range limits {
		v[i], bits = int(bits%uint64(limit)), bits/uint64(limit)
	}
	return v
}

// oneGrant names all three attributes, and covers 99% of their 16 million combinations.
var oneGrant = policy{
	typ: "numbers", members: 1, warmUp: 4096,
	filters: func(int) []string { return []string{"a > 0 and b > 0 and c > 0"} },
	covers:  func(_ int, v values) bool { return v[0] > 0 && v[1] > 0 && v[2] > 0 },
	values:  func(n int) values { return randomValues(n, values{256, 256, 256}) },
}

const (
	airports = 200
	// A flight with a greater delay is late.
	onTime = 190
)

// A condition is a grant, as a filter and as a function.
type condition struct {
	filter string
	holds  func(values) bool
}

// The attributes of a flight.
const origin, destination, delay = 0, 1, 2

func airportIs(attribute, airport int) condition {
	return condition{fmt.Sprintf("%c = %s", "ab"[attribute], quote(airport)), func(v values) bool { return v[attribute] == airport }}
}

// flights gives the first members the grants that it is given. Others follow, with a grant for each origin and destination.
func flights(first ...[]condition) *policy {
	members := first
	for airport := range airports {
		members = append(members, []condition{airportIs(origin, airport), airportIs(destination, airport)})
	}
	return &policy{
		typ: "flights", members: len(members), quoted: [3]bool{true, true, false}, warmUp: 8192,
		filters: func(member int) (filters []string) {
			for _, c := range members[member] {
				filters = append(filters, c.filter)
			}
			return filters
		},
		covers: func(member int, v values) bool {
			return slices.ContainsFunc(members[member], func(c condition) bool { return c.holds(v) })
		},
		values: func(n int) values { return randomValues(n, values{airports, airports, 256}) },
	}
}

var (
	lateFromOne = []condition{{
		fmt.Sprintf("a = %s and c > %d", quote(0), onTime), func(v values) bool { return v[origin] == 0 && v[delay] > onTime },
	}}
	// nearlyAll has its member open 99% of the locks, so that both ends have as many events to handle as in pair.
	nearlyAll = []condition{{"a != " + quote(0), func(v values) bool { return v[origin] != 0 }}}

	byAirport = flights(lateFromOne, nearlyAll)
	// byRegion has four members share the origins out, which gives them 200 seats in all.
	byRegion = flights(lateFromOne, region(0), region(1), region(2), region(3))
)

func region(n int) (grants []condition) {
	for airport := range airports / 4 {
		grants = append(grants, airportIs(origin, n*airports/4+airport))
	}
	return grants
}

const (
	mapSize = 10_000
	// Each member has several of the 1,000 boxes.
	boxMembers, boxesEach = 125, 8
)

type box struct{ west, east, south, north int }

// boxes have sides of 5% to 25% of the map's, so that a point lies in 22 of them on average.
var boxes = func() (all [boxMembers][boxesEach]box) {
	random := rand.New(rand.NewPCG(1, 2))
	side := func() (from, to int) {
		length := mapSize/20 + random.IntN(mapSize/5)
		from = random.IntN(mapSize - length)
		return from, from + length
	}
	for member := range all {
		for i := range all[member] {
			b := &all[member][i]
			b.west, b.east = side()
			b.south, b.north = side()
		}
	}
	return all
}()

var byBox = policy{
	typ: "places", members: boxMembers, warmUp: 8192,
	filters: func(member int) (filters []string) {
		for _, b := range boxes[member] {
			filters = append(filters, fmt.Sprintf("a between %d and %d and b between %d and %d", b.west, b.east, b.south, b.north))
		}
		return filters
	},
	covers: func(member int, v values) bool {
		for _, b := range &boxes[member] {
			if b.west <= v[0] && v[0] <= b.east && b.south <= v[1] && v[1] <= b.north {
				return true
			}
		}
		return false
	},
	values: func(n int) values { return randomValues(n, values{mapSize, mapSize, 1}) },
}

const (
	devices = 50_000
	// Each of the owners has a grant for each of its 50 devices.
	owners = 1000
)

// ownerOf gives the last device to member 0, so that a round of all devices ends with a delivery.
func ownerOf(device int) int { return (devices - 1 - device) % owners }

var byDevice = policy{
	typ: "strings", members: owners, quoted: [3]bool{false, false, true},
	filters: func(member int) (filters []string) {
		for device := range devices {
			if ownerOf(device) == member {
				filters = append(filters, "c = "+quote(device))
			}
		}
		return filters
	},
	covers: func(member int, v values) bool { return ownerOf(v[2]) == member },
	values: func(n int) values { return values{0, 0, n % devices} },
}
