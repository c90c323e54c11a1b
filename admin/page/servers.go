package page

import (
	"cmp"
	"slices"
	"strings"

	"github.com/caddy-ioloop/ioloop/admin/internal/format"
	"github.com/caddy-ioloop/ioloop/admin/internal/status"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

type serverView struct {
	ID, Name        string
	Severity        status.Severity
	Addresses, Tags []string
	Figures         []figure
	Routes          *table
	Note            string
}

type figure struct{ Name, Value string }

func (f facts) serverViews(q query, pools []*poolView) ([]serverView, more) {
	byRoute := map[pool.Place][]*poolView{}
	for _, v := range pools {
		for _, place := range append([]pool.Place{v.pool.Place}, v.pool.UsedBy...) {
			if !slices.Contains(byRoute[place], v) {
				byRoute[place] = append(byRoute[place], v)
			}
		}
	}
	var found []serverView
	for _, s := range f.Servers {
		if v, ok := f.serverView(q, s, byRoute); ok {
			found = append(found, v)
		}
	}
	shown, hidden := shorten(q, found, shownServers, func(v serverView) status.Severity { return v.Severity })
	return shown, newMore(q, hidden, "server")
}

// serverView reports false if the filter finds nothing in the server.
func (f facts) serverView(q query, s status.Server, pools map[pool.Place][]*poolView) (serverView, bool) {
	o := cmp.Or(f.outlines[s.Server], new(outline))
	v := serverView{
		ID: idOf("server", s.Server), Name: s.Server, Addresses: o.addresses, Tags: o.tls(), Figures: f.figures(s), Note: f.recentEvents(s),
		Severity: f.worst(func(p status.Problem) bool { return p.Server == s.Server }),
		Routes:   newTable("routes", "Route", "Matches", "Handlers", "Pool"),
	}
	if o.shared {
		v.Tags = append(v.Tags, "shared with sites")
	}
	if s.Removed {
		v.Tags = append(v.Tags, "removed")
	}
	words := strings.Join(slices.Concat([]string{v.Name}, v.Addresses, v.Tags), " ")
	for _, r := range o.routes {
		// A handler's own pool is listed apart for UDP, if it also has TCP clients.
		used := slices.Concat(pools[pool.Place{Server: s.Server, Route: r.name}], pools[pool.Place{Server: s.Server, Route: r.name + "/udp"}])
		line := routeRow(r, used)
		if line.severity.Compare(v.Severity) > 0 {
			v.Severity = line.severity
		}
		if q.matches(append(line.texts(), words)...) || slices.ContainsFunc(used, func(p *poolView) bool { return p.foundAlone }) {
			v.Routes.rows = append(v.Routes.rows, line)
		}
	}
	v.Routes.shorten(q, shownRoutes, "route")
	return v, len(v.Routes.rows) > 0 || q.matches(words)
}

// routeRow shows the worst of a route's pools, if it has several.
func routeRow(r route, pools []*poolView) row {
	matches := cell{text: strings.Join(r.matchers, ", ")}
	switch {
	case strings.HasSuffix(r.name, "on_silence"):
		matches = cell{text: "a silent client", class: "faint"}
	case len(r.matchers) == 0:
		matches = cell{text: "any client", class: "faint"}
	}
	line := row{key: r.name, cells: []cell{{text: r.name}, matches, {text: strings.Join(r.handlers, " → ")}, {}}}
	if len(pools) == 0 {
		return line
	}
	worst := slices.MaxFunc(pools, func(a, b *poolView) int { return a.Severity.Compare(b.Severity) })
	line.severity = worst.Severity
	line.cells[3] = cell{
		text: cmp.Or(worst.pool.Pool, addressesOf(worst.pool)), note: worst.Available, class: "dot " + string(worst.Severity),
		link: link(worst.ID, poolWords(worst.pool.Place), false),
	}
	return line
}

// addressesOf stands for a pool that has no name.
func addressesOf(p pool.Overview) string {
	switch len(p.Upstreams) {
	case 0:
		return "no upstream"
	case 1:
		return p.Upstreams[0].Address
	}
	return p.Upstreams[0].Address + " and " + format.Count(len(p.Upstreams)-1) + " more"
}

func (f facts) figures(s status.Server) []figure {
	r := f.rates[s.Server]
	return []figure{
		{"Open", ofLimit(s.Open, s.MaxConnections)},
		{"New", perSecond(r.admitted)},
		{"Refused", perSecond(r.refused)},
		{"In", bytesPerSecond(r.bytesIn)},
		{"Out", bytesPerSecond(r.bytesOut)},
	}
}

func (f facts) recentEvents(s status.Server) string {
	recent := f.recent[s.Server]
	recent.UDP = s.UDP
	text := format.Plural(s.Total, "connection") + " in all, " + format.Size(s.BytesIn) + " in and " + format.Size(s.BytesOut) + " out."
	if closes := recent.UnusualCloses(); len(closes) > 0 {
		text += " Unusual closes in the last minute: " + format.Commonest(closes) + "."
	}
	if len(recent.Drops) > 0 {
		text += " Datagrams dropped in the last minute: " + format.Commonest(recent.Drops) + "."
	}
	return text
}
