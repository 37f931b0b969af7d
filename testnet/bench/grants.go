package main

import (
	"fmt"
	"math/rand/v2"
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
	// Each of the regions has a member with a grant for each of its origins, and one for its destinations.
	regions = 4
	// A flight with a greater delay is late.
	onTime = 190
)

// byAirport is for flights from a to b with a delay of c. Member 0 reads the late ones of one origin.
var byAirport = policy{
	typ: "flights", members: 1 + 2*regions, quoted: [3]bool{true, true, false}, warmUp: 8192,
	filters: func(member int) (filters []string) {
		if member == 0 {
			return []string{fmt.Sprintf("a = %s and c > %d", quote(0), onTime)}
		}
		for airport := (member - 1) % regions; airport < airports; airport += regions {
			filters = append(filters, fmt.Sprintf("%c = %s", "ab"[(member-1)/regions], quote(airport)))
		}
		return filters
	},
	covers: func(member int, v values) bool {
		if member == 0 {
			return v[0] == 0 && v[2] > onTime
		}
		return v[(member-1)/regions]%regions == (member-1)%regions
	},
	values: func(n int) values { return randomValues(n, values{airports, airports, 256}) },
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
