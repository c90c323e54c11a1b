package admin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

const (
	// quietRows is how many rows a table shows, unless more of them stand out.
	quietRows = 8

	busyShare           = 0.9
	longLag     seconds = 0.1
	shownCauses         = 3
)

// A statusView lays a status out, with what needs attention first.
type statusView struct {
	now    status
	before *status // what rates are measured from; nil at first
	rates  bool
	all    bool
}

func (v statusView) lines() []line {
	lines := []line{v.headline()}
	for _, t := range []*table{v.pools(), v.upstreams(), v.servers(), v.oldProcesses(), v.lookups(), v.loops()} {
		if len(t.rows) == 0 {
			continue
		}
		hidden := 0
		if !v.all {
			hidden = t.keepImportant(quietRows)
		}
		lines = append(append(lines, line{}), t.lines()...)
		if hidden > 0 {
			lines = append(lines, line{text: fmt.Sprintf("and %s more; --all shows them", count(hidden))})
		}
	}
	for _, note := range v.notes() {
		lines = append(lines, line{}, note)
	}
	return lines
}

func (v statusView) notes() (notes []line) {
	for _, s := range v.now.Servers {
		if len(s.Drops) > 0 {
			notes = append(notes, line{warning, "Datagrams dropped on " + s.Server + ": " + commonest(s.Drops)})
		}
	}
	if v.now.DroppedLogs > 0 {
		notes = append(notes, line{warning, "Log entries dropped: " + count(v.now.DroppedLogs)})
	}
	return notes
}

func (v statusView) headline() line {
	if len(v.now.Loops) == 0 {
		return line{text: "Caddy is running, and its config does not use ioloop."}
	}
	open, stuck, failingLookups, upstreams := 0, 0, 0, map[upstream.Health]int{}
	for _, loop := range v.now.Loops {
		if open += loop.Connections; loop.Stuck {
			stuck++
		}
	}
	for _, l := range v.now.Lookups {
		if l.Failure != "" {
			failingLookups++
		}
	}
	for _, u := range v.now.Upstreams {
		upstreams[u.State]++
	}
	head := line{heading, fmt.Sprintf("ioloop: up %s, %s open", duration(v.now.Uptime), plural(open, "connection"))}
	mention := func(look style, n, of int, noun, state string) {
		if n > 0 {
			head = line{max(head.style, look), fmt.Sprintf("%s, %s of %s %s", head.text, count(n), plural(of, noun), state)}
		}
	}
	mention(alarm, stuck, len(v.now.Loops), "loop", "stuck")
	mention(alarm, exhaustedPools(v.now.Pools), len(v.now.Pools), "pool", "with no upstream")
	mention(alarm, upstreams[upstream.Down], len(v.now.Upstreams), "upstream", "down")
	mention(warning, upstreams[upstream.Failing], len(v.now.Upstreams), "upstream", "failing")
	mention(warning, failingLookups, len(v.now.Lookups), "lookup", "failing")
	return head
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
			if s.Open >= s.MaxConnections {
				look = warning
			}
		}
		traffic := []string{count(s.Total), size(s.BytesIn), size(s.BytesOut)}
		if v.rates {
			traffic = v.ratesOf(s)
		}
		t.add(look, s.Server+textIf(s.Removed, " (removed)"), open, traffic[0], traffic[1], traffic[2], unusualCloses(s))
	}
	return t
}

// ratesOf returns connections, bytes in and bytes out, each by the second.
func (v statusView) ratesOf(now serverStatus) []string {
	unknown := []string{"-", "-", "-"}
	if v.before == nil || v.before.Uptime >= v.now.Uptime { // Caddy has restarted
		return unknown
	}
	i := slices.IndexFunc(v.before.Servers, func(s serverStatus) bool { return s.Server == now.Server })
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

// unusualCloses names the commonest causes, apart from those that mean all went well.
func unusualCloses(s serverStatus) string {
	closes := maps.Clone(s.Closes)
	delete(closes, eventloop.CauseDone.String())
	delete(closes, eventloop.CauseHandedBack.String())
	if s.UDP { // that is how its sessions end
		delete(closes, eventloop.CauseIdleTimeout.String())
	}
	return commonest(closes)
}

func commonest(counts map[string]int64) string {
	names := slices.Sorted(maps.Keys(counts))
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(counts[b], counts[a]) })
	var shown []string
	for _, name := range names[:min(len(names), shownCauses)] {
		shown = append(shown, count(counts[name])+" "+name)
	}
	return strings.Join(shown, ", ") + textIf(len(names) > shownCauses, ", ...")
}

func (v statusView) lookups() *table {
	t := newTable("LOOKUP", ">CACHED", ">HITS", ">MISSES", ">SHARED", ">STALE", "")
	for _, l := range v.now.Lookups {
		look, failure := plain, ""
		if l.Failure != "" {
			look, failure = warning, "FAILING: "+shortReason(l.Service, l.Failure)
		}
		t.add(look, l.Service, count(l.Entries), count(l.Hits), count(l.Misses), count(l.Shared), count(l.Stale), failure)
	}
	return t
}

func (v statusView) loops() *table {
	t := newTable("LOOP", ">OPEN", ">BUSY", ">LAG", "")
	for i, loop := range v.now.Loops {
		look := plain
		if loop.Stuck {
			look = alarm
		} else if loop.BusyShare >= busyShare || loop.Lag >= longLag {
			look = warning
		}
		t.add(look, strconv.Itoa(i), count(loop.Connections), fmt.Sprintf("%.0f %%", 100*loop.BusyShare),
			fmt.Sprintf("%.1f ms", 1000*loop.Lag), textIf(loop.Stuck, "STUCK"))
	}
	return t
}
