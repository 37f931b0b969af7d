package main

import (
	"bytes"
	"fmt"
	"math"
)

// plot draws each ratio as a bar from 1, on a scale from 1/100 to 100.
func plot(rows []result) []byte {
	const left, decade, top, pitch = 320, 110, 44, 28
	x := func(ratio float64) float64 { return left + decade*(2+min(2.1, max(-2.1, math.Log10(ratio)))) }
	bottom := top + pitch*len(rows)

	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="840" height="%d" font-family="sans-serif" font-size="13">`+"\n", bottom+34)
	fmt.Fprintln(&svg, `<rect width="100%" height="100%" fill="white"/>`)
	fmt.Fprintln(&svg, `<text x="12" y="24"><tspan font-weight="bold">Hedgerow over its peer.</tspan> Green: better than the peer. Grey: worse. Black mark: the target.</text>`)
	for _, ratio := range []float64{0.01, 0.1, 1, 10, 100} {
		fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="#ddd"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">%g×</text>`+"\n", x(ratio), top, bottom, bottom+20, ratio)
	}
	for i, r := range rows {
		y, colour := top+pitch*i, "#9aa0a6"
		if (r.Ratio > 1) == (r.Unit == perSecond) {
			colour = "#2e8b57"
		}
		fmt.Fprintf(&svg, `<text x="12" y="%d">%s <tspan fill="#666">(%s)</tspan></text>`+"\n", y+18, r.Name, r.Unit)
		fmt.Fprintf(&svg, `<path d="M%.0f %dH%.1f" stroke="%s" stroke-width="16"/>`+"\n", x(1), y+14, x(r.Ratio), colour)
		if target := max(r.atLeast, r.atMost); target > 0 {
			fmt.Fprintf(&svg, `<path d="M%.1f %dv24" stroke="black" stroke-width="2"/>`+"\n", x(target), y+2)
		}
		fmt.Fprintf(&svg, `<text x="828" y="%d" text-anchor="end">%s</text>`+"\n", y+18, rounded(r.Ratio))
	}
	fmt.Fprintln(&svg, "</svg>")
	return svg.Bytes()
}
