package workload

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/shopspring/decimal"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// QuakesSchema is the schema of the events that [Quakes] makes up.
//
//go:embed quakes.toml
var QuakesSchema string

// generated is how many events are made up.
const generated = 1000

var regions = []struct {
	net, place          string
	latitude, longitude float64
}{
	{"ak", "Anchorage, Alaska", 61.2, -149.9},
	{"ak", "Adak, Alaska", 51.9, -176.6},
	{"ci", "Ridgecrest, California", 35.6, -117.7},
	{"nc", "Petrolia, California", 40.3, -124.3},
	{"hv", "Pāhala, Hawaii", 19.2, -155.5},
	{"us", "Sendai, Japan", 38.3, 140.9},
	{"us", "Valparaíso, Chile", -33.0, -71.6},
	{"us", "Grindavík, Iceland", 63.8, -22.4},
}

// Quakes makes up earthquakes, the same on every call.
func Quakes() [][]byte {
	type quake struct {
		ID        string      `json:"id"`
		Mag       json.Number `json:"mag"`
		Net       string      `json:"net"`
		Place     string      `json:"place"`
		Latitude  json.Number `json:"latitude"`
		Longitude json.Number `json:"longitude"`
		Stations  int         `json:"nst,omitempty"`
	}
	round := func(f float64, digits int) json.Number { return json.Number(strconv.FormatFloat(f, 'f', digits, 64)) }
	random := newRandom()
	objects := make([][]byte, generated)
	for i := range objects {
		region := pick(random, regions)
		objects[i] = marshal(quake{
			ID:        fmt.Sprintf("%s%06d", region.net, i+1),
			Mag:       round(8*random.Float64()*random.Float64(), 1),
			Net:       region.net,
			Place:     fmt.Sprintf("%d km %s of %s", 1+random.IntN(99), pick(random, []string{"N", "E", "S", "W"}), region.place),
			Latitude:  round(region.latitude+2*random.Float64()-1, 2),
			Longitude: round(region.longitude+2*random.Float64()-1, 2),
			Stations:  max(0, random.IntN(50)-10),
		})
	}
	return objects
}

// Generate makes up events of any type, the same on every call. Their values
// include the awkward ones: missing, on a cell's edge, and out of bounds.
func Generate(t *schema.Type) [][]byte {
	random := newRandom()
	objects := make([][]byte, generated)
	for i := range objects {
		fields := map[string]json.RawMessage{}
		for _, a := range t.Attributes {
			if a.Required || random.IntN(10) > 0 {
				fields[a.Field] = generateValue(random, a)
			}
		}
		objects[i] = marshal(fields)
	}
	return objects
}

func generateValue(random *rand.Rand, a *schema.Attribute) json.RawMessage {
	switch {
	case a.Kind == schema.Boolean:
		return marshal(random.IntN(2) == 0)
	case a.Kind == schema.String:
		words := []string{pick(random, []string{"north", "northeast", "süd"}), pick(random, []string{"ash", "elm", "hazel"})}
		return marshal(strings.Join(words[:1+random.IntN(2)], cmp.Or(a.Separator, " ")))
	case a.Use == schema.Filter && a.Kind == schema.Time:
		return marshal(a.Format(decimal.NewFromInt(random.Int64N(1 << 31))))
	case a.Use == schema.Filter:
		return marshal(random.IntN(100))
	}
	n := a.Min.Add(a.Step.Mul(decimal.New(random.Int64N(4*int64(a.Cells+2))*25-100, -2)))
	if a.Kind == schema.Integer {
		n = n.Floor()
	}
	if a.Kind == schema.Time {
		return marshal(a.Format(n))
	}
	return json.RawMessage(n.String())
}

// marshal encodes a value that this package built, so it cannot fail.
func marshal(v any) []byte {
	encoded, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return encoded
}

// newRandom has a fixed seed, so that a failed check can be run again.
func newRandom() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

func pick[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }
