package page

import (
	"html"
	"html/template"
	"strings"

	"github.com/caddy-ioloop/ioloop/admin/internal/format"
	"github.com/caddy-ioloop/ioloop/admin/internal/status"
)

// A table writes its own HTML, because a template takes ten times as long for thousands of rows.
type table struct {
	class   string
	columns []string // one that begins with ">" holds numbers
	rows    []row
	More    more
}

type row struct {
	key      string // by which the script knows it again
	severity status.Severity
	cells    []cell
}

type cell struct {
	text  string
	note  string // in smaller type
	class string
	link  string
}

// more is the line under a list that has been shortened. It has no link if all has been asked for already.
type more struct{ Text, Link string }

func newMore(q query, hidden int, noun string) more {
	if hidden == 0 {
		return more{}
	}
	line := more{Text: "and " + format.Plural(hidden, "more "+noun)}
	if !q.all {
		line.Link = q.link("all", "")
	}
	return line
}

func newTable(class string, columns ...string) *table { return &table{class: class, columns: columns} }

// add takes the first cell's text for the row's key.
func (t *table) add(severity status.Severity, cells ...cell) {
	t.rows = append(t.rows, row{cells[0].text, severity, cells})
}

func plain(texts ...string) []cell {
	cells := make([]cell, len(texts))
	for i, text := range texts {
		cells[i].text = text
	}
	return cells
}

func (r row) texts() (texts []string) {
	for _, c := range r.cells {
		texts = append(texts, c.text, c.note)
	}
	return texts
}

func (t *table) shorten(q query, n int, noun string) {
	kept, hidden := shorten(q, t.rows, n, func(r row) status.Severity { return r.severity })
	t.rows, t.More = kept, newMore(q, hidden, noun)
}

// HTML escapes every text of a row. Each cell has its column's name, which a narrow screen shows beside it.
func (t *table) HTML() template.HTML {
	if len(t.rows) == 0 {
		return ""
	}
	var out strings.Builder
	write := func(parts ...string) {
		for _, part := range parts {
			out.WriteString(part)
		}
	}
	write(`<table class="`, t.class, `"><thead><tr>`)
	opening := make([]string, len(t.columns))
	for i, column := range t.columns {
		name, numeric := strings.CutPrefix(column, ">")
		class := ""
		if numeric {
			class = ` class="number"`
		}
		write(`<th scope="col"`, class, `>`, name, `</th>`)
		opening[i] = `<td` + class + ` data-label="` + name + `">`
	}
	write(`</tr></thead><tbody>`)
	for _, r := range t.rows {
		write(`<tr data-key="`, html.EscapeString(r.key), `" class="`, string(r.severity), `">`)
		for i, c := range r.cells {
			write(opening[i])
			switch text := html.EscapeString(c.text); {
			case c.link != "":
				write(`<a class="`, c.class, `" href="`, html.EscapeString(c.link), `">`, text, `</a>`)
			case c.class != "":
				write(`<span class="`, c.class, `">`, text, `</span>`)
			default:
				write(text)
			}
			if c.note != "" {
				write(` <small>`, html.EscapeString(c.note), `</small>`)
			}
			write(`</td>`)
		}
		write(`</tr>`)
	}
	write(`</tbody></table>`)
	return template.HTML(out.String())
}
