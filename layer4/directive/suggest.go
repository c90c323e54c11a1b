package directive

import (
	"slices"
	"strings"
)

// Suggest says what to write in place of an unknown name: the nearest known one if it is near, or else all of them.
func Suggest(unknown string, known []string) string {
	if len(known) == 0 {
		return "remove it"
	}
	known = slices.Sorted(slices.Values(known))
	unknown = strings.ToLower(unknown)
	nearest := slices.MinFunc(known, func(a, b string) int { return distance(unknown, a) - distance(unknown, b) })
	if distance(unknown, nearest) <= max(2, len(nearest)/3) {
		return "did you mean " + nearest + "?"
	}
	return "write one of " + strings.Join(known, ", ")
}

// distance counts the letters to add, drop or change to make a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// AdviceForCaddyL4 ends the error for a feature that only caddy-l4 has.
const AdviceForCaddyL4 = "leave this server under layer4, since one binary can hold both plugins"
