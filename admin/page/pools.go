package page

import (
	"cmp"
	"slices"
	"strings"

	"github.com/caddy-ioloop/ioloop/admin/internal/format"
	"github.com/caddy-ioloop/ioloop/admin/internal/status"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

// A poolView is one line, which unfolds to the pool's upstreams.
type poolView struct {
	ID, Name, Note string
	Severity       status.Severity
	Available      string
	Open           string
	// wanted is set if it has something to show: a problem, a drain, or an upstream that the filter asks for.
	wanted  bool
	Members *table // nil while it is folded
	Link    string // that unfolds it with no script

	pool       pool.Overview
	matching   []pool.MemberStatus // by the filter
	found      bool
	foundAlone bool // with no word for one of its servers, so that every route to it is wanted too
}

func poolID(place pool.Place) string {
	return idOf("pool", place.Pool+"\n"+place.Server+"\n"+place.Route)
}

// poolWords is a filter that finds the pool.
func poolWords(place pool.Place) string { return cmp.Or(place.Pool, place.Server+" "+place.Route) }

func (f facts) poolViews(q query) (all []*poolView) {
	severities := f.PoolSeverities()
	for _, p := range f.Pools {
		v := &poolView{
			ID: poolID(p.Place), Name: cmp.Or(p.Pool, p.Server+" › "+p.Route), Note: poolNote(p), Severity: severities[p.Place], pool: p,
			Available: format.Count(p.Available) + " of " + format.Count(len(p.Upstreams)) + " available",
		}
		open, words := 0, poolWords(p.Place)+" "+usersOf(p)
		for _, m := range p.Upstreams {
			open += m.Connections
			v.wanted = v.wanted || m.Draining
			if q.matches(words, m.Address, stateOf(m), m.Reason) {
				v.matching = append(v.matching, m)
				v.foundAlone = v.foundAlone || q.matches(m.Address, stateOf(m), m.Reason)
			}
		}
		v.Open = format.Count(open) + " open"
		v.found = len(v.matching) > 0 || q.matches(words)
		v.wanted = v.wanted || v.Severity != "" || !q.matches(words)
		all = append(all, v)
	}
	return all
}

func usersOf(p pool.Overview) string {
	var servers []string
	for _, user := range p.UsedBy {
		servers = append(servers, user.Server)
	}
	return strings.Join(servers, " ")
}

func poolNote(p pool.Overview) string {
	parts := []string{p.Policy}
	if p.StickyKeys > 0 {
		parts = append(parts, format.Plural(p.StickyKeys, "sticky key"))
	}
	if p.Pool != "" && len(p.UsedBy) == 0 {
		parts = append(parts, "unused")
	}
	if p.Waiting > 0 {
		parts = append(parts, format.Count(p.Waiting)+" waiting")
	}
	return strings.Join(parts, " · ")
}

// choosePools lists upstreams only for the pools that are unfolded, which keeps a large config cheap.
func (f facts) choosePools(q query, all []*poolView) ([]*poolView, more) {
	found := slices.DeleteFunc(slices.Clone(all), func(v *poolView) bool { return !v.found })
	shown, hidden := shorten(q, found, shownPools, func(v *poolView) status.Severity {
		if v.wanted || q.open[v.ID] {
			return cmp.Or(v.Severity, status.Warning)
		}
		return ""
	})
	for _, v := range shown {
		v.wanted = v.wanted || q.filtered() && len(found) == 1
		if v.wanted || q.open[v.ID] {
			v.Members = f.members(q, v.matching)
		} else {
			v.Link = q.link("open", v.ID) + "#" + v.ID
		}
	}
	return shown, newMore(q, hidden, "pool")
}

func (f facts) members(q query, members []pool.MemberStatus) *table {
	t := newTable("members", "Upstream", "State", ">For", ">Open", ">Weight", ">Closed", ">In", ">Out", ">Dial errors")
	members, hidden := shorten(q, members, shownRows, func(m pool.MemberStatus) status.Severity {
		if m.Draining {
			return status.Warning
		}
		return status.SeverityOf(m.Status)
	})
	t.More = newMore(q, hidden, "upstream")
	for _, m := range members {
		address := cell{text: m.Address, class: "address"}
		if m.Backup {
			address.note = "backup"
		}
		state, since := f.state(m)
		cells := []cell{address, state, {text: since}, {text: ofLimit(m.Connections, m.MaxConnections)}, f.weight(m)}
		t.add(status.SeverityOf(m.Status), append(cells, f.totals(m)...)...)
	}
	return t
}

func stateOf(m pool.MemberStatus) string {
	switch {
	case m.Draining:
		return "draining"
	case m.Placeholder:
		return "unchecked"
	case m.State == pool.Down && status.SeverityOf(m.Status) == "":
		return "standby"
	case m.State == pool.Up && status.IsFull(m):
		return "full"
	}
	return string(m.State)
}

// state also returns how long the upstream has been in it.
func (f facts) state(m pool.MemberStatus) (state cell, since string) {
	state = cell{text: stateOf(m), class: "state " + stateOf(m), note: status.Reason(m.Address, m.Reason)}
	drain, _ := drainOf(m.Status)
	switch state.text {
	case "draining":
		var notes []string
		if m.State != pool.Up {
			notes = append(notes, strings.TrimSuffix(string(m.State)+": "+state.note, ": "))
		}
		if !drain.Until.IsZero() {
			notes = append(notes, f.left(drain.Until)+" left")
		}
		state.note = strings.Join(notes, ", ")
		return state, f.age(drain.Since)
	case "unchecked":
		state.note = "each client chooses the address"
		return state, ""
	case "full":
		return state, ""
	}
	return state, f.age(m.Since)
}

func drainOf(u pool.Status) (pool.Override, bool) {
	i := slices.IndexFunc(u.Overrides, func(o pool.Override) bool { return o.Drain })
	if i < 0 {
		return pool.Override{}, false
	}
	return u.Overrides[i], true
}

func (f facts) weight(m pool.MemberStatus) cell {
	weight := cell{text: format.Count(m.Weight)}
	for _, o := range m.Overrides {
		if !o.Drain {
			weight.note = "set " + f.age(o.Since) + " ago"
		}
	}
	return weight
}

// totals are left empty for an address with a placeholder, which shares its counters with all others.
func (f facts) totals(m pool.MemberStatus) []cell {
	if m.Placeholder {
		return plain("", "", "", "")
	}
	open := f.traffic[m.Address]
	return plain(format.Count(m.Closed), format.Size(m.BytesIn+open.In), format.Size(m.BytesOut+open.Out), format.Count(m.DialErrors))
}
