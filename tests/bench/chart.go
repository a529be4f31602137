package main

import (
	"bytes"
	"fmt"
	"strings"
)

// drawChart gives a group of bars for each headline measure, with one for every system that ran it.
func drawChart(r *results) []byte {
	const width, labelWidth, barWidth, row = 720, 130, 480.0, 22
	var body bytes.Buffer
	y := 0
	for _, group := range []struct {
		title, work string
		of          field
	}{
		{"Writes a second over the socket, 1,024 in flight", "write, 1024 in flight", rate},
		{"Calls a second from Python, 1,024 in flight", "python, 1024 in flight", rate},
		{"Calls a second from Node, 1,024 in flight", "node, 1024 in flight", rate},
		{"Microseconds for a lone write (shorter is better)", "write, 1 in flight", latency},
	} {
		y += row + 10
		fmt.Fprintf(&body, "<text x='12' y='%d' font-weight='600'>%s</text>\n", y, group.title)
		var systems []string
		longest := 0.0
		for _, name := range r.names {
			if system, found := strings.CutSuffix(name, ": "+group.work); found {
				systems, longest = append(systems, system), max(longest, r.median(name, group.of))
			}
		}
		for _, system := range systems {
			y += row
			figure, colour := r.median(system+": "+group.work, group.of), "#9aa5b1"
			if system == "raftsidecar" {
				colour = "#2563eb"
			}
			length := barWidth * figure / longest
			fmt.Fprintf(&body, "<text x='%d' y='%d' text-anchor='end'>%s</text><rect x='%d' y='%d' width='%.0f' height='16' rx='2' fill='%s'/><text x='%.0f' y='%d'>%.0f</text>\n",
				labelWidth-8, y, system, labelWidth, y-13, length, colour, labelWidth+length+6, y, figure)
		}
	}
	return fmt.Appendf(nil, "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' font-size='13' fill='#1f2933'>\n<rect width='100%%' height='100%%' fill='white'/>\n%s</svg>\n", width, y+row, &body)
}
