package main

import (
	"fmt"
	"html"
	"slices"
)

// A chart is a grid of panels, one for each workload, each with its own scale. Sizes are in pixels.
const (
	chartColumns = 2
	chartMargin  = 20
	panelWidth   = 440
	labelWidth   = 105
	longestBar   = 260
	lineHeight   = 20
)

func drawChart(title string, results []result) []byte {
	var panels []byte
	top := chartMargin + 2*lineHeight
	for side := range slices.Chunk(results, chartColumns) {
		tallest := 0
		for column, r := range side {
			left := chartMargin + column*panelWidth
			panels = fmt.Appendf(panels, "<g transform=\"translate(%d %d)\">\n%s</g>\n", left, top, drawPanel(r))
			tallest = max(tallest, len(r.entrants))
		}
		top += (tallest + 2) * lineHeight
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d"
 font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%d" y="%d" font-size="16" font-weight="bold">%s (shorter is better)</text>
%s</svg>
`, 2*chartMargin+chartColumns*panelWidth, top-lineHeight, chartMargin, chartMargin+10, html.EscapeString(title), panels)
}

func drawPanel(r result) []byte {
	panel := fmt.Appendf(nil, "<text font-weight=\"bold\">%s</text>\n", html.EscapeString(r.heading()))
	measured := slices.DeleteFunc(slices.Clone(r.entrants), func(e *entrant) bool { return !e.running() })
	scale := max(r.ceiling, 1e-9)
	for _, e := range measured {
		scale = max(scale, median(e.figures))
	}
	for i, e := range measured {
		colour := "#afb8c1"
		if e == r.entrants[0] {
			colour = "#0969da"
		}
		figure, baseline := median(e.figures), (i+1)*lineHeight
		length := max(1, figure/scale*longestBar)
		panel = fmt.Appendf(panel, `<text y="%[1]d">%[2]s</text>
<rect x="%[3]d" y="%[4]d" width="%.1[5]f" height="14" fill="%[6]s"/>
<text x="%.1[7]f" y="%[1]d">%[8]s</text>
`, baseline, e.peer, labelWidth, baseline-11, length, colour, labelWidth+length+6, number(figure))
	}
	return panel
}
