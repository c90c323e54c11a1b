package admin

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// Unless all is asked for, these keep the page short however large the config is.
const (
	pageQuietRows = 12
	pagePools     = 30
)

var styleClasses = map[style]string{warning: "warning", alarm: "alarm"}

// A pageView is what the status page shows. Its tables are the commands' own.
type pageView struct {
	Headline, Class string
	Notes           []string
	Plots           []plot
	Sections        []section
	HiddenPools     int
	Updated         string
	Versions        versions
	Nonce           string
}

type section struct {
	Title, Note string
	Head        pageRow
	Rows        []pageRow
	Hidden      int
	look        style
}

type pageRow struct {
	Class string
	Cells []pageCell
}

type pageCell struct {
	Text    string
	Numeric bool
}

func (s section) Class() string { return styleClasses[s.look] }

func newPageView(now status, samples []sample, all bool) *pageView {
	v := statusView{now: now}
	headline := v.headline()
	page := &pageView{
		Headline: strings.TrimPrefix(headline.text, "ioloop: "), Class: styleClasses[headline.style], Plots: plotsOf(samples),
		Updated: now.Time.UTC().Format(time.TimeOnly) + " UTC", Versions: ownVersions(),
	}
	for _, note := range v.notes() {
		page.Notes = append(page.Notes, note.text)
	}

	for _, p := range now.Pools {
		s := newSection("Pool "+textIf(p.Pool == "", "of "+p.Server+", route "+p.Route)+p.Pool, v.members(p), all)
		s.look = max(s.look, poolStyle(p))
		if p.Available > 0 { // clients are still served
			s.look = min(s.look, warning)
		}
		s.Note = fmt.Sprintf("%s of %s available%s%s", count(p.Available), count(len(p.Upstreams)),
			textIf(p.Waiting > 0, ", "+plural(p.Waiting, "client")+" waiting"), textIf(p.Reason != "", ". "+p.Reason))
		page.Sections = append(page.Sections, s)
	}
	worstFirst := func(a, b section) int { return cmp.Compare(b.look, a.look) }
	if slices.SortStableFunc(page.Sections, worstFirst); !all && len(page.Sections) > pagePools {
		page.Sections, page.HiddenPools = page.Sections[:pagePools], len(page.Sections)-pagePools
	}

	for _, s := range []section{
		newSection("Servers", v.servers(), all),
		newSection("Old processes", v.oldProcesses(), all),
		newSection("Top clients, last minute", topTable(topClients(defaultTop/2)), all),
		banSection(all),
		newSection("Lookups", v.lookups(), all),
		newSection("Loops", v.loops(), all),
	} {
		if len(s.Rows) > 0 {
			page.Sections = append(page.Sections, s)
		}
	}
	slices.SortStableFunc(page.Sections, worstFirst)
	return page
}

func banSection(all bool) section {
	if all {
		return newSection("Bans", banTable(bansOf(state.Of(root.Process()).Bans())), true)
	}
	newest, total := state.Of(root.Process()).NewestBans(pageQuietRows)
	s := newSection("Bans, newest first", banTable(bansOf(slices.Values(newest))), true)
	s.Hidden = total - len(newest)
	return s
}

func newSection(title string, t *table, all bool) section {
	s, total := section{Title: title}, len(t.rows)
	if all {
		t.sortWorstFirst()
	} else {
		t.keepImportant(pageQuietRows)
	}
	convert := func(r row) pageRow {
		converted := pageRow{Class: styleClasses[r.style]}
		for i, text := range r.cells {
			converted.Cells = append(converted.Cells, pageCell{text, t.numeric[i]})
		}
		return converted
	}
	s.Head, s.Hidden = convert(t.head), total-len(t.rows)
	for _, r := range t.rows {
		s.Rows, s.look = append(s.Rows, convert(r)), max(s.look, r.style)
	}
	return s
}

func (v statusView) members(p upstream.PoolStatus) *table {
	t := newTable("UPSTREAM", "STATE", ">FOR", "REASON", ">WEIGHT", ">OPEN", ">CLOSED", ">IN", ">OUT", ">DIAL ERRORS")
	for _, u := range p.Upstreams {
		t.add(upstreamStyle(u.Status), u.Address+textIf(u.Backup, " (backup)"), upstreamState(u.Status), duration(v.now.Time.Sub(u.Since).Seconds()),
			shortReason(u.Address, u.Reason), count(u.Weight), count(u.Connections)+textIf(u.MaxConnections > 0, "/"+count(u.MaxConnections)),
			count(u.Closed), size(u.BytesIn), size(u.BytesOut), count(u.DialErrors))
	}
	return t
}

// A plot is drawn in a box that is keptSamples-1 wide and plotHeight high, with the latest sample at the right.
type plot struct {
	Title, Now, Peak string
	Line, Area       string // SVG points
}

const plotHeight = 20

func plotsOf(samples []sample) []plot {
	whole := func(n float64) string { return humanize.Comma(int64(math.Round(n))) }
	rate := func(n float64) string { return humanize.Commaf(math.Round(10*n)/10) + "/s" }
	bytes := func(n float64) string { return size(int64(n)) + "/s" }
	return []plot{
		newPlot("Open connections", samples, func(s sample) float64 { return s.open }, whole),
		newPlot("New connections", samples, func(s sample) float64 { return s.accepted }, rate),
		newPlot("From clients", samples, func(s sample) float64 { return s.bytesIn }, bytes),
		newPlot("To clients", samples, func(s sample) float64 { return s.bytesOut }, bytes),
	}
}

func newPlot(title string, samples []sample, value func(sample) float64, format func(float64) string) plot {
	if len(samples) == 0 {
		return plot{Title: title, Now: "-"}
	}
	peak := value(slices.MaxFunc(samples, func(a, b sample) int { return cmp.Compare(value(a), value(b)) }))
	p, first := plot{Title: title, Now: format(value(samples[len(samples)-1])), Peak: format(peak)}, keptSamples-len(samples)
	for i, s := range samples {
		p.Line += fmt.Sprintf("%d,%.1f ", first+i, plotHeight-0.5-(plotHeight-1)*value(s)/cmp.Or(peak, 1))
	}
	p.Area = fmt.Sprintf("%d,%d %s%d,%[2]d", first, plotHeight, p.Line, keptSamples-1)
	return p
}
