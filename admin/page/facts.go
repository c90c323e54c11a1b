package page

import (
	"context"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/caddy-ioloop/ioloop/admin/internal/status"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// topClients is how many are listed by each measure.
const topClients = 5

// facts are all that the page knows of the process.
type facts struct {
	status.Report
	host     string
	rates    map[string]rates // by server
	total    rates
	samples  []rates
	recent   map[string]status.Server // what each server has counted in the last minute
	outlines map[string]*outline      // by server
	traffic  map[string]server.Traffic
	clients  []status.Client
	bans     []state.Ban
	moreBans int
}

// An outline is a server as its config has it.
type outline struct {
	addresses []string
	shared    bool // with Caddy's sites
	routes    []route
}

type route struct {
	name               string
	matchers, handlers []string
}

func (p *Page) gather(ctx context.Context, q query) facts {
	long, short, samples := p.history.until(p.process.ReadStats())
	f := facts{
		Report: status.Read(p.root, long), samples: samples, recent: long.Growth(),
		outlines: outlinesOf(p.process.Servers()), traffic: p.process.OpenTraffic(),
	}
	f.host, _ = os.Hostname() // the page does without
	f.rates, f.total = ratesIn(short)
	if q.filtered() {
		f.clients = status.TopClients(p.root, 0)
	} else {
		f.clients = status.TopClients(p.root, topClients)
	}
	f.bans, f.moreBans = findBans(ctx, state.Of(p.root), q)
	return f
}

// outlinesOf joins the wrappers of one HTTP server, which have one name.
func outlinesOf(servers []*server.Server) map[string]*outline {
	all := map[string]*outline{}
	for _, s := range servers {
		if all[s.Name] == nil {
			all[s.Name] = new(outline)
		}
		o := all[s.Name]
		for _, address := range s.Listen {
			o.addresses = append(o.addresses, withNetwork(address, s.Networks))
		}
		o.shared = o.shared || s.Wraps
		layer4.Host{}.EachRoute(s.Router, func(name string, matchers, handlers []string) {
			o.routes = append(o.routes, route{name, matchers, handlers})
		})
	}
	return all
}

func withNetwork(address string, networks layer4.Networks) string {
	address, err := layer4.ExpandGlobals(address)
	switch {
	case err != nil || strings.Contains(address, "/"):
		return address
	case networks == layer4.Datagrams:
		return "udp/" + address
	}
	return "tcp/" + address
}

// findBans returns the newest bans, or those that a query asks for. An address also finds the ranges that hold it.
func findBans(ctx context.Context, s *state.State, q query) (bans []state.Ban, more int) {
	room := shownRows
	if q.all {
		room = mostBans
	}
	if !q.filtered() {
		bans, total := s.NewestBans(room)
		return bans, total - len(bans)
	}
	address, _ := netip.ParseAddr(q.Filter)
	for ban := range s.Bans() {
		switch {
		case ctx.Err() != nil: // the next letter has been typed, and there may be a million
			return bans, more
		case !ban.Range.Contains(address) && !q.matches(state.RangeText(ban.Range), "banned"):
		case len(bans) < room:
			bans = append(bans, ban)
		default:
			more++
		}
	}
	return bans, more
}

// tls says what a server does with TLS, if anything.
func (o *outline) tls() (kinds []string) {
	ends := func(r route) bool { return slices.Contains(r.handlers, "tls") }
	passes := func(r route) bool {
		return slices.Contains(r.matchers, "tls") && slices.Contains(r.handlers, "proxy") && !ends(r)
	}
	if slices.ContainsFunc(o.routes, ends) {
		kinds = append(kinds, "TLS")
	}
	if slices.ContainsFunc(o.routes, passes) {
		kinds = append(kinds, "TLS passed through")
	}
	return kinds
}
