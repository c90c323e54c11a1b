// Package format writes numbers for people, the same way in the commands and on the status page.
package format

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// shownNames is how many names a list has before it is cut short.
const shownNames = 3

// Count returns, for example, "1,024".
func Count[T int | int64 | uint64](n T) string { return humanize.Comma(int64(n)) }

// Plural returns, for example, "2 clients".
func Plural[T int | int64 | uint64](n T, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return Count(n) + " " + noun + "s"
}

// Size returns, for example, "1.5 MiB".
func Size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// Duration gives the two largest units, as in "3h12m".
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d >= day:
		return fmt.Sprintf("%dd%02dh", d/day, d%day/time.Hour)
	case d >= time.Hour:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	case d >= time.Minute:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	default:
		return max(d, 0).Truncate(time.Second).String()
	}
}

// Few joins the first few names, and says how many more there are.
func Few(names []string) string {
	if len(names) <= shownNames {
		return strings.Join(names, ", ")
	}
	return strings.Join(names[:shownNames], ", ") + " and " + Count(len(names)-shownNames) + " more"
}

// Commonest returns, for example, "25 reset, 3 upstream_cut".
func Commonest(counts map[string]int64) string {
	names := slices.Sorted(maps.Keys(counts))
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(counts[b], counts[a]) })
	var shown []string
	for _, name := range names[:min(len(names), shownNames)] {
		shown = append(shown, Count(counts[name])+" "+name)
	}
	if len(names) > shownNames {
		shown = append(shown, "...")
	}
	return strings.Join(shown, ", ")
}
