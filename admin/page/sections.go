package page

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/caddy-ioloop/ioloop/admin/internal/format"
	"github.com/caddy-ioloop/ioloop/admin/internal/status"
	"github.com/caddy-ioloop/ioloop/internal/state"
)

// A section is a table with a title, below the pools.
type section struct {
	ID, Title string
	Table     *table
}

func (f facts) sections(q query) (shown []section) {
	add := func(id, title, noun string, t *table) {
		t.rows = slices.DeleteFunc(t.rows, func(r row) bool { return !q.matches(r.texts()...) })
		t.shorten(q, shownRows, noun)
		shown = append(shown, section{id, title, t})
	}
	add("removed", "Upstreams that are in no pool", "upstream", f.removedUpstreams())
	add("clients", "Top clients of the last minute", "client", f.topClients())
	shown = append(shown, section{"bans", "Bans", f.banTable(q)})
	add("processes", "Old processes", "row", f.oldProcesses())
	add("cluster", "Cluster "+f.Settings.Cluster, "instance", f.instances())
	add("lookups", "Lookups", "lookup", f.lookups())
	add("loops", "Loops", "loop", f.loops())
	return slices.DeleteFunc(shown, func(s section) bool { return len(s.Table.rows) == 0 })
}

func (f facts) removedUpstreams() *table {
	t := newTable("list", "Upstream", "State", ">For", ">Open")
	for _, u := range f.Upstreams {
		if !u.Removed {
			continue
		}
		state, since := cell{text: "removed", class: "state"}, ""
		if drain, ok := drainOf(u); ok {
			state, since = cell{text: "draining", class: "state draining"}, f.age(drain.Since)
		}
		t.add("", cell{text: u.Address, class: "address"}, state, cell{text: since}, cell{text: format.Count(u.Connections)})
	}
	return t
}

func (f facts) topClients() *table {
	t := newTable("clients", "Client", "Servers", "Ban", ">Open", ">New", ">Refused", ">Bytes")
	for _, c := range f.clients {
		var ban cell
		if len(c.Bans) > 0 {
			ban = cell{text: "banned", class: "state down", note: c.DescribeBans()}
		}
		var severity status.Severity
		if c.Refused > 0 {
			severity = status.Warning
		}
		cells := []cell{{text: c.Client, class: "address"}, {text: strings.Join(c.Servers, ", ")}, ban}
		admitted := max(c.New-c.Refused, 0)
		t.add(severity, append(cells, plain(format.Count(c.Open), format.Count(admitted), format.Count(c.Refused), format.Size(c.Bytes))...)...)
	}
	return t
}

func (f facts) banTable(q query) *table {
	t := newTable("list", "Range", ">For", ">Left")
	for _, ban := range f.bans {
		t.add("", cell{text: state.RangeText(ban.Range), class: "address"}, cell{text: f.age(ban.Since)}, cell{text: f.left(ban.Until)})
	}
	t.More = newMore(q, f.moreBans, "ban")
	return t
}

func (f facts) oldProcesses() *table {
	t := newTable("list", "Process", "Version", ">Open", ">For", ">Left")
	for _, old := range f.OldProcesses {
		t.add("", plain(strconv.Itoa(old.PID), old.Version, format.Count(old.Connections), f.age(old.Since), f.left(old.Until))...)
	}
	return t
}

func (f facts) instances() *table {
	t := newTable("list", "Instance", "State", ">Last heard")
	for _, instance := range f.Settings.Instances {
		name, heard := cell{text: instance.Name}, cell{text: f.age(instance.Heard) + " ago"}
		switch {
		case instance.Self:
			t.add("", name, cell{text: "this one", class: "state up"}, cell{})
		case instance.Quiet:
			t.add(status.Warning, name, cell{text: "quiet", class: "state failing"}, heard)
		default:
			t.add("", name, cell{text: "up", class: "state up"}, heard)
		}
	}
	return t
}

func (f facts) lookups() *table {
	t := newTable("list", "Service", "State", ">Cached", ">Hits", ">Misses", ">Shared", ">Stale")
	for _, l := range f.Lookups {
		severity, state := status.Severity(""), cell{text: "up", class: "state up"}
		if l.Failure != "" {
			severity, state = status.Warning, cell{text: "failing", class: "state failing", note: status.Reason(l.Service, l.Failure)}
		}
		counts := plain(format.Count(l.Entries), format.Count(l.Hits), format.Count(l.Misses), format.Count(l.Shared), format.Count(l.Stale))
		t.add(severity, append([]cell{{text: l.Service, class: "address"}, state}, counts...)...)
	}
	return t
}

func (f facts) loops() *table {
	t := newTable("list", "Loop", "State", ">Open", ">Busy", ">Lag")
	states := map[status.Severity]cell{
		"":             {text: "running", class: "state up"},
		status.Warning: {text: "overloaded", class: "state failing"},
		status.Alarm:   {text: "stuck", class: "state down"},
	}
	for i, loop := range f.Loops {
		figures := plain(format.Count(loop.Connections), fmt.Sprintf("%.0f %%", 100*loop.BusyShare), fmt.Sprintf("%.1f ms", 1000*loop.Lag))
		t.add(loop.Severity(), append([]cell{{text: "Loop " + strconv.Itoa(i)}, states[loop.Severity()]}, figures...)...)
	}
	return t
}
