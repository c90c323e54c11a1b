package admin

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/caddy-ioloop/ioloop/admin/internal/format"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A style is a line's emphasis.
type style int

const (
	plain style = iota
	heading
	warning
	alarm
)

// ANSI escape sequences.
const (
	resetStyle  = "\x1b[0m"
	goHome      = "\x1b[H"
	eraseLine   = "\x1b[K"
	eraseScreen = "\x1b[J"
)

var setStyle = map[style]string{heading: "\x1b[1m", warning: "\x1b[33m", alarm: "\x1b[1;31m"}

type line struct {
	style style
	text  string
}

// A table is not a tabwriter, which can neither style a row nor align only some columns to the right.
type table struct {
	head    row
	rows    []row
	numeric []bool
}

type row struct {
	style style
	cells []string
}

// newTable aligns a column to the right if its name begins with ">".
func newTable(columns ...string) *table {
	t := &table{head: row{style: heading}}
	for _, column := range columns {
		name, numeric := strings.CutPrefix(column, ">")
		t.head.cells, t.numeric = append(t.head.cells, name), append(t.numeric, numeric)
	}
	return t
}

// add escapes the cells, since some hold a client's or an upstream's text.
func (t *table) add(look style, cells ...string) {
	for i := range cells {
		cells[i] = layer4.Printable(cells[i])
	}
	t.rows = append(t.rows, row{look, cells})
}

// maxRows keeps a table readable when thousands of its rows need attention.
const maxRows = 50

// sortWorstFirst puts alarms first, and then warnings.
func (t *table) sortWorstFirst() {
	slices.SortStableFunc(t.rows, func(a, b row) int { return cmp.Compare(b.style, a.style) })
}

// keepImportant sorts the rows, and drops plain ones beyond n and any beyond maxRows.
func (t *table) keepImportant(n int) (dropped int) {
	t.sortWorstFirst()
	for len(t.rows) > maxRows || len(t.rows) > n && t.rows[len(t.rows)-1].style == plain {
		t.rows, dropped = t.rows[:len(t.rows)-1], dropped+1
	}
	return dropped
}

// fit drops columns until no row is wider than width, unless that is zero: first those
// of the expendable ones that are empty, then the others in order, which it returns.
func (t *table) fit(width int, expendable ...string) (hidden []string) {
	tooWide := func(l line) bool { return width > 0 && len(l.text) > width }
	for _, evenIfUsed := range []bool{false, true} {
		for _, name := range expendable {
			i := slices.Index(t.head.cells, name)
			if i < 0 || !slices.ContainsFunc(t.lines(), tooWide) {
				continue
			}
			if evenIfUsed {
				hidden = append(hidden, name)
			} else if slices.ContainsFunc(t.rows, func(r row) bool { return r.cells[i] != orDash("") }) {
				continue
			}
			t.head.cells, t.numeric = slices.Delete(t.head.cells, i, i+1), slices.Delete(t.numeric, i, i+1)
			for j := range t.rows {
				t.rows[j].cells = slices.Delete(t.rows[j].cells, i, i+1)
			}
		}
	}
	return hidden
}

func (t *table) lines() (lines []line) {
	const maxPadding = 48 // one long cell must not push every row apart
	rows := append([]row{t.head}, t.rows...)
	widths := make([]int, len(t.numeric))
	for _, r := range rows {
		for i, cell := range r.cells {
			widths[i] = max(widths[i], min(len(cell), maxPadding))
		}
	}
	for _, r := range rows {
		var text strings.Builder
		for i, cell := range r.cells {
			layout := "%-*s  "
			if t.numeric[i] {
				layout = "%*s  "
			}
			fmt.Fprintf(&text, layout, widths[i], cell)
		}
		lines = append(lines, line{r.style, strings.TrimRight(text.String(), " ")})
	}
	return lines
}

// A screen is standard output. Its size is zero unless that is a terminal.
type screen struct {
	width, height int
	color         bool
}

func openScreen() screen {
	width, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || os.Getenv("TERM") == "dumb" {
		return screen{}
	}
	return screen{width, height, os.Getenv("NO_COLOR") == ""}
}

// unclipped is for output that is not redrawn, where a long line may as well wrap.
func (s screen) unclipped() screen { return screen{color: s.color} }

func (s screen) render(lines []line) string {
	var text strings.Builder
	for _, l := range lines {
		if s.width > len("...") && len(l.text) >= s.width {
			l.text = l.text[:s.width-1-len("...")] + "..."
		}
		if s.color && l.style != plain {
			l.text = setStyle[l.style] + l.text + resetStyle
		}
		text.WriteString(l.text + "\n")
	}
	return text.String()
}

// frame draws over the last frame on a terminal, and follows it anywhere else.
func (s screen) frame(lines []line) []byte {
	if s.height == 0 {
		return []byte(s.render(lines) + "\n")
	}
	if room := max(s.height-1, 1); len(lines) > room {
		lines = append(lines[:room-1:room-1], line{text: fmt.Sprintf("and %d more lines", len(lines)-room+1)})
	}
	text := s.render(lines)
	return []byte(goHome + strings.ReplaceAll(text, "\n", eraseLine+"\n") + eraseScreen)
}

// The tables use these in nearly every cell.
func count[T int | int64 | uint64](n T) string { return format.Count(n) }
func plural(n int, noun string) string         { return format.Plural(n, noun) }
func size(bytes int64) string                  { return format.Size(bytes) }
func duration(length seconds) string           { return format.Duration(time.Duration(length) * time.Second) }

func orDash(text string) string { return cmp.Or(text, "-") }

func textIf(wanted bool, text string) string {
	if wanted {
		return text
	}
	return ""
}
