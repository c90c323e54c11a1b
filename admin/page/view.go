package page

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"html/template"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/caddy-ioloop/ioloop/admin/internal/format"
	"github.com/caddy-ioloop/ioloop/admin/internal/status"
	"github.com/caddy-ioloop/ioloop/admin/internal/version"
)

// A view is what the template shows.
type view struct {
	Query    query
	Host     string
	Severity status.Severity
	Verdict  string
	Summary  string
	Icon     template.URL

	Problems     []problem
	MoreProblems more
	Notes        []string // what is out of the ordinary, and meant to be
	Plots        []plot

	Servers     []serverView
	MoreServers more
	Pools       []*poolView
	MorePools   more
	Sections    []section

	Updated  string
	Versions version.Versions
}

type problem struct {
	status.Problem
	Link string
}

func newView(f facts, q query) *view {
	v := &view{
		Query: q, Host: f.host, Verdict: "All is well", Summary: f.summary(), Notes: f.notes(), Plots: f.plots(),
		Updated: f.Time.UTC().Format(time.TimeOnly) + " UTC", Versions: version.Own(),
	}
	if len(f.Problems) > 0 {
		v.Severity, v.Verdict = f.Problems[0].Severity, format.Plural(len(f.Problems), "problem")
	}
	v.Icon = icon(v.Severity)

	pools := f.poolViews(q)
	v.Servers, v.MoreServers = f.serverViews(q, pools)
	v.Pools, v.MorePools = f.choosePools(q, pools)
	v.Sections = f.sections(q)

	// A filter leaves room for what it finds. The verdict still counts every problem.
	found := slices.DeleteFunc(slices.Clone(f.Problems), func(p status.Problem) bool { return !q.matches(p.String()) })
	shown, _ := shorten(q, found, shownProblems, func(p status.Problem) status.Severity { return p.Severity })
	v.MoreProblems = newMore(query{}, len(f.Problems)-len(shown), "problem")
	for _, p := range shown {
		v.Problems = append(v.Problems, problem{p, v.linkTo(p)})
	}
	return v
}

// linkTo leads to a problem's pool or server: on this page if it is here, and else through a filter.
func (v *view) linkTo(p status.Problem) string {
	switch {
	case p.Server != "":
		id := idOf("server", p.Server)
		return link(id, p.Server, slices.ContainsFunc(v.Servers, func(s serverView) bool { return s.ID == id }))
	case p.Pool.Pool != "" || p.Pool.Server != "":
		id := poolID(p.Pool)
		return link(id, poolWords(p.Pool), slices.ContainsFunc(v.Pools, func(pool *poolView) bool { return pool.ID == id }))
	}
	return ""
}

func link(id, filter string, isHere bool) string {
	if isHere {
		return "#" + id
	}
	return "?q=" + url.QueryEscape(filter) + "#" + id
}

// idOf makes a short ID of any name, the same in every process.
func idOf(kind, name string) string {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name))
	return kind + "-" + strconv.FormatUint(hash.Sum64(), 36)
}

// icon is a dot in the tab, for a page that is not in front.
func icon(severity status.Severity) template.URL {
	color := map[status.Severity]string{"": "1f9d55", status.Warning: "e09b00", status.Alarm: "dc3b30"}[severity]
	return template.URL("data:image/svg+xml," +
		url.PathEscape(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 2 2"><circle cx="1" cy="1" r=".8" fill="#`+color+`"/></svg>`))
}

func (f facts) summary() string {
	servers, available, upstreams := 0, 0, 0
	for _, s := range f.Servers {
		if !s.Removed {
			servers++
		}
	}
	for _, p := range f.Pools {
		available += p.Available
		upstreams += len(p.Upstreams)
	}
	text := format.Plural(f.Open(), "connection") + " open on " + format.Plural(servers, "server") + ". "
	if upstreams > 0 {
		text += format.Count(available) + " of " + format.Plural(upstreams, "upstream") + " available. "
	}
	return text + "Up for " + format.Duration(time.Duration(f.Uptime)*time.Second) + "."
}

func (f facts) notes() (notes []string) {
	var draining []string
	for _, u := range f.Upstreams {
		if drain, ok := drainOf(u); ok {
			draining = append(draining, fmt.Sprintf("%s (for %s, %s open)", u.Address, f.age(drain.Since), format.Count(u.Connections)))
		}
	}
	if len(draining) > 0 {
		notes = append(notes, "Draining: "+format.Few(draining)+".")
	}
	if len(f.OldProcesses) > 0 {
		open := 0
		for _, old := range f.OldProcesses {
			open += old.Connections
		}
		notes = append(notes, "Still served from before an upgrade: "+format.Plural(open, "connection")+".")
	}
	return notes
}

func (f facts) age(since time.Time) string { return format.Duration(f.Time.Sub(since)) }

// left is empty for something with no end.
func (f facts) left(until time.Time) string {
	if until.IsZero() {
		return ""
	}
	return format.Duration(until.Sub(f.Time))
}

// A plot is drawn in a box that is keptSamples wide and plotHeight high, with the present at the right.
type plot struct {
	Title, Now, Note string
	Line, Area       string // SVG points
}

const plotHeight = 20

func (f facts) plots() []plot {
	admitted := f.plot("New connections", func(r rates) float64 { return r.admitted }, perSecond)
	if f.total.refused > 0 {
		admitted.Note = "and " + perSecond(f.total.refused) + " refused"
	}
	return []plot{
		f.plot("Open connections", func(r rates) float64 { return r.open }, func(n float64) string { return format.Count(int64(n)) }),
		admitted,
		f.plot("From clients", func(r rates) float64 { return r.bytesIn }, bytesPerSecond),
		f.plot("To clients", func(r rates) float64 { return r.bytesOut }, bytesPerSecond),
	}
}

func (f facts) plot(title string, value func(rates) float64, text func(float64) string) plot {
	var values []float64
	for _, sample := range f.samples {
		values = append(values, value(sample))
	}
	values = append(values, value(f.total))
	peak, first := slices.Max(values), keptSamples+1-len(values)
	var line strings.Builder
	for i, value := range values {
		fmt.Fprintf(&line, "%d,%.1f ", first+i, plotHeight-0.5-(plotHeight-1)*value/cmp.Or(peak, 1))
	}
	return plot{
		Title: title, Now: text(value(f.total)), Note: "5 min, peak " + text(peak),
		Line: line.String(), Area: fmt.Sprintf("%d,%d %s%d,%[2]d", first, plotHeight, &line, keptSamples),
	}
}

func perSecond(n float64) string {
	if n >= 100 {
		return format.Count(int64(math.Round(n))) + "/s"
	}
	return humanize.Ftoa(math.Round(10*n)/10) + "/s"
}

func bytesPerSecond(n float64) string { return format.Size(int64(math.Ceil(n))) + "/s" }

// ofLimit returns, for example, "73 / 500", or only the count if there is no limit.
func ofLimit[T int | int64](n, limit T) string {
	if limit == 0 {
		return format.Count(n)
	}
	return format.Count(n) + " / " + format.Count(limit)
}

// worst returns the highest severity of the problems that are about something.
func (f facts) worst(isAbout func(status.Problem) bool) status.Severity {
	if i := slices.IndexFunc(f.Problems, isAbout); i >= 0 {
		return f.Problems[i].Severity
	}
	return ""
}
