package sim

import (
	"bytes"
	"fmt"
	"math"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
)

// Each form has a colour and a dash of its own, so neither need be told apart alone.
const plotHead = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 560" font-family="system-ui, sans-serif" font-size="13" role="img">
<title>Success rate, overhead and latency against frame loss, for each form of gossip</title>
<style>
svg { --page: #fff; --ink: #1f2328; --grid: #d8dee4; --pull: #0969da; --push: #bc4c00; --push-pull: #1a7f37; --off: #6e7781 }
@media (prefers-color-scheme: dark) {
svg { --page: #0d1117; --ink: #e6edf3; --grid: #30363d; --pull: #58a6ff; --push: #f0883e; --push-pull: #3fb950; --off: #9198a1 }
}
rect { fill: var(--page) } text { fill: var(--ink) } .grid { stroke: var(--grid) } circle { fill: currentColor }
polyline { fill: none; stroke: currentColor; stroke-width: 2 }
.pull { color: var(--pull) } .push { color: var(--push); stroke-dasharray: 8 4 }
.push-pull { color: var(--push-pull); stroke-dasharray: 12 4 2 4 } .off { color: var(--off); stroke-dasharray: 2 4 }
</style>
<rect width="800" height="560"/>
`

const panelWidth, panelHeight = 310.0, 170.0

func draw(measured map[dissemination.Form][]Delivery) []byte {
	svg := bytes.NewBufferString(plotHead)
	for i, form := range forms {
		x := 150 + 130*i
		fmt.Fprintf(svg, `<polyline class="%s" points="%d,20 %d,20"/><text x="%d" y="24">%s</text>`+"\n", form, x, x+36,
			x+42, form)
	}
	for i, panel := range []struct {
		title string
		value func(Delivery) float64
	}{
		{"Success rate", func(d Delivery) float64 { return d.SuccessRate }},
		{"Overhead, frames per event", func(d Delivery) float64 { return d.Overhead }},
		{"Latency mean, ms", func(d Delivery) float64 { return d.LatencyMean }},
		{"Latency deviation, ms", func(d Delivery) float64 { return d.LatencyDeviation }},
	} {
		fmt.Fprintf(svg, `<g transform="translate(%d %d)"><text y="-14" font-weight="600">%s</text>`+"\n", 60+395*(i%2),
			75+255*(i/2), panel.title)
		drawPanel(svg, measured, panel.value)
		svg.WriteString("</g>\n")
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

func drawPanel(svg *bytes.Buffer, measured map[dissemination.Form][]Delivery, value func(Delivery) float64) {
	most := 1.0
	for _, series := range measured {
		for _, d := range series {
			most = max(most, value(d)-1e-9)
		}
	}
	step := roundStep(most / 5)
	steps := math.Ceil(most / step)
	x := func(loss float64) float64 { return panelWidth * loss / losses[len(losses)-1] }
	y := func(v float64) float64 { return panelHeight * (1 - v/(steps*step)) }
	for i := range int(steps) + 1 {
		v := float64(i) * step
		fmt.Fprintf(svg, `<path class="grid" d="M0 %.1fh%.0f"/><text x="-8" y="%.1f" text-anchor="end">%.6g</text>`+"\n", y(v), panelWidth, y(v)+4, v)
	}
	for _, loss := range losses {
		fmt.Fprintf(svg, `<text x="%.1f" y="%.0f" text-anchor="middle">%.0f%%</text>`+"\n", x(loss), panelHeight+20,
			100*loss)
	}
	fmt.Fprintf(svg, `<text x="%.0f" y="%.0f" text-anchor="middle">frames lost</text>`+"\n", panelWidth/2, panelHeight+40)
	for _, form := range forms {
		var points, dots string
		for i, d := range measured[form] {
			points += fmt.Sprintf("%.1f,%.1f ", x(losses[i]), y(value(d)))
			dots += fmt.Sprintf(`<circle cx="%.1f" cy="%.1f" r="3"/>`, x(losses[i]), y(value(d)))
		}
		fmt.Fprintf(svg, `<g class="%s"><polyline points="%s"/>%s</g>`+"\n", form, points, dots)
	}
}

// roundStep rounds up to 1, 2 or 5 times a power of ten.
func roundStep(least float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(least)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= least {
			return factor * power
		}
	}
	return 10 * power
}
