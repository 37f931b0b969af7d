package sim

import (
	"fmt"
	"math/rand/v2"
	"sort"
	"strings"
)

const (
	typeName     = "events"
	schemaSource = `[types.events.attributes]
x      = { type = "integer", min = 0, max = 255, use = "route" }
y      = { type = "integer", min = 0, max = 15, use = "route" }
symbol = { type = "string", use = "route" }
`
	xCells  = 256
	yCells  = 16
	symbols = 5000

	grantsWorkload = "grants"
)

// Workloads are the kinds of subscription that a run can have.
var Workloads = []string{"wide", "narrow", "threshold", "symbols", "same", "boxes", grantsWorkload}

// An event is its attribute values. Symbols count from 1.
type event struct{ x, y, symbol int }

func (e event) json() []byte {
	return fmt.Appendf(nil, `{"x":%d,"y":%d,"symbol":"s%d"}`, e.x, e.y, e.symbol)
}

// A span is a range with both its ends. The nil span takes any value.
type span struct{ low, high int }

func (s *span) holds(v int) bool { return s == nil || (s.low <= v && v <= s.high) }

// A want is a subscription as data, so that deliveries are judged without the
// code under test.
type want struct {
	x, y   *span
	symbol int
	// andNext takes the following symbol too.
	andNext bool
	// granted makes all this the subscriber's grant, under which it has no filter. Otherwise it may read everything.
	granted bool
}

func (w want) matches(e event) bool {
	return w.x.holds(e.x) && w.y.holds(e.y) && (w.symbol == 0 || w.symbol == e.symbol || w.andNext && w.symbol+1 == e.symbol)
}

func (w want) filter() string {
	var parts []string
	if w.x != nil {
		parts = append(parts, fmt.Sprintf("x between %d and %d", w.x.low, w.x.high))
	}
	if w.y != nil {
		parts = append(parts, fmt.Sprintf("y between %d and %d", w.y.low, w.y.high))
	}
	if w.andNext {
		parts = append(parts, fmt.Sprintf(`symbol in ("s%d", "s%d")`, w.symbol, w.symbol+1))
	} else if w.symbol != 0 {
		parts = append(parts, fmt.Sprintf(`symbol = "s%d"`, w.symbol))
	}
	return strings.Join(parts, " and ")
}

// harmonic has the sums of 1/k, from which Zipf's law is drawn.
var harmonic = func() (sums [symbols]float64) {
	total := 0.0
	for k := range sums {
		total += 1 / float64(k+1)
		sums[k] = total
	}
	return sums
}()

func drawSymbol(random *rand.Rand) int {
	return 1 + sort.SearchFloat64s(harmonic[:], random.Float64()*harmonic[symbols-1])
}

func drawSpan(random *rand.Rand, cells int) *span {
	a, b := random.IntN(cells), random.IntN(cells)
	return &span{min(a, b), max(a, b)}
}

func drawWant(workload string, random *rand.Rand) want {
	switch workload {
	case "wide":
		return want{x: drawSpan(random, xCells)}
	case "narrow":
		width := 1 + random.IntN(16)
		low := random.IntN(xCells - width + 1)
		return want{x: &span{low, low + width - 1}}
	case "threshold":
		return want{x: &span{random.IntN(xCells), xCells - 1}}
	case "symbols":
		return want{symbol: drawSymbol(random)}
	case "boxes":
		return want{x: drawSpan(random, xCells), y: drawSpan(random, yCells)}
	case grantsWorkload:
		return drawGrant(random, drawSymbol(random))
	default:
		return want{x: &span{xCells / 2, xCells - 1}}
	}
}

func drawEvent(random *rand.Rand) event {
	return event{x: random.IntN(xCells), y: random.IntN(yCells), symbol: drawSymbol(random)}
}
