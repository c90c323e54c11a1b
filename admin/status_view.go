package admin

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/caddy-ioloop/ioloop/admin/internal/format"
	"github.com/caddy-ioloop/ioloop/admin/internal/status"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// quietRows is how many problems are listed, and how many rows a table shows unless more of them stand out.
const quietRows = 8

var severityStyles = map[status.Severity]style{status.Warning: warning, status.Alarm: alarm}

// A statusView lays a status out, with what needs attention first.
type statusView struct {
	now    status.Report
	before *status.Report // what rates are measured from; nil at first
	rates  bool
	all    bool
}

func (v statusView) lines() []line {
	lines := v.verdict()
	for _, t := range []*table{v.pools(), v.upstreams(), v.servers(), v.oldProcesses(), v.instances(), v.lookups(), v.loops()} {
		if len(t.rows) == 0 {
			continue
		}
		hidden := 0
		if !v.all {
			hidden = t.keepImportant(quietRows)
		}
		lines = append(append(lines, line{}), t.lines()...)
		if hidden > 0 {
			lines = append(lines, moreLine(hidden))
		}
	}
	for _, note := range v.notes() {
		lines = append(lines, line{}, note)
	}
	return lines
}

// notes have totals since the start. Whatever is still going on is among the problems.
func (v statusView) notes() (notes []line) {
	for _, s := range v.now.Servers {
		if len(s.Drops) > 0 {
			notes = append(notes, line{text: "Datagrams dropped on " + s.Server + ": " + format.Commonest(s.Drops)})
		}
	}
	if v.now.DroppedLogs > 0 {
		notes = append(notes, line{text: "Log entries dropped: " + count(v.now.DroppedLogs)})
	}
	return notes
}

// verdict says whether all is well and, if not, what is wrong.
func (v statusView) verdict() []line {
	if len(v.now.Loops) == 0 && len(v.now.Servers) == 0 {
		return []line{{text: "Caddy is running, and its config does not use ioloop."}}
	}
	head := fmt.Sprintf("ioloop: up %s, %s open, ", duration(v.now.Uptime), format.Plural(v.now.Open(), "connection"))
	problems := v.now.Problems
	if len(problems) == 0 {
		return []line{{heading, head + "all is well"}}
	}
	lines := []line{{severityStyles[problems[0].Severity], head + plural(len(problems), "problem")}}
	for i, p := range problems {
		if i == quietRows && !v.all {
			return append(lines, moreLine(len(problems)-i))
		}
		lines = append(lines, line{severityStyles[p.Severity], layer4.Printable(p.String())})
	}
	return lines
}

func moreLine(hidden int) line {
	return line{text: fmt.Sprintf("and %s more; --all shows them", count(hidden))}
}

func (v statusView) servers() *table {
	t := newTable("SERVER", ">OPEN", ">TOTAL", ">IN", ">OUT", "UNUSUAL CLOSES")
	if v.rates {
		t = newTable("SERVER", ">OPEN", ">NEW", ">IN", ">OUT", "UNUSUAL CLOSES")
	}
	for _, s := range v.now.Servers {
		look, open := plain, count(s.Open)
		if s.MaxConnections > 0 {
			open += "/" + count(s.MaxConnections)
		}
		if s.Full() {
			look = alarm
		}
		traffic := []string{count(s.Total), size(s.BytesIn), size(s.BytesOut)}
		if v.rates {
			traffic = v.ratesOf(s)
		}
		t.add(look, s.Server+textIf(s.Removed, " (removed)"), open, traffic[0], traffic[1], traffic[2], format.Commonest(s.UnusualCloses()))
	}
	return t
}

// ratesOf returns connections, bytes in and bytes out, each by the second.
func (v statusView) ratesOf(now status.Server) []string {
	unknown := []string{"-", "-", "-"}
	if v.before == nil || v.before.Uptime >= v.now.Uptime { // Caddy has restarted
		return unknown
	}
	i := slices.IndexFunc(v.before.Servers, func(s status.Server) bool { return s.Server == now.Server })
	if i < 0 || v.before.Servers[i].Total > now.Total {
		return unknown
	}
	before, elapsed := v.before.Servers[i], v.now.Uptime-v.before.Uptime
	rate := func(growth int64) int64 { return int64(max(float64(growth), 0)/elapsed + 0.5) }
	return []string{
		count(rate(now.Total-before.Total)) + "/s",
		size(rate(now.BytesIn-before.BytesIn)) + "/s",
		size(rate(now.BytesOut-before.BytesOut)) + "/s",
	}
}

func (v statusView) instances() *table {
	t := newTable("INSTANCE", "CLUSTER", ">LAST HEARD", "")
	for _, instance := range v.now.Settings.Instances {
		look, note := plain, textIf(instance.Self, "this one")
		if instance.Quiet {
			look, note = warning, "QUIET"
		}
		t.add(look, instance.Name, v.now.Settings.Cluster, duration(v.now.Time.Sub(instance.Heard).Seconds()), note)
	}
	return t
}

func (v statusView) lookups() *table {
	t := newTable("LOOKUP", ">CACHED", ">HITS", ">MISSES", ">SHARED", ">STALE", "")
	for _, l := range v.now.Lookups {
		look, failure := plain, ""
		if l.Failure != "" {
			look, failure = warning, "FAILING: "+status.Reason(l.Service, l.Failure)
		}
		t.add(look, l.Service, count(l.Entries), count(l.Hits), count(l.Misses), count(l.Shared), count(l.Stale), failure)
	}
	return t
}

func (v statusView) loops() *table {
	t := newTable("LOOP", ">OPEN", ">BUSY", ">LAG", "")
	for i, loop := range v.now.Loops {
		t.add(severityStyles[loop.Severity()], strconv.Itoa(i), count(loop.Connections), fmt.Sprintf("%.0f %%", 100*loop.BusyShare),
			fmt.Sprintf("%.1f ms", 1000*loop.Lag), textIf(loop.Stuck, "STUCK"))
	}
	return t
}
