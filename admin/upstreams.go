package admin

import (
	"fmt"
	"strings"
	"time"

	"github.com/caddy-ioloop/ioloop/admin/internal/format"
	"github.com/caddy-ioloop/ioloop/admin/internal/status"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

func (v statusView) pools() *table {
	t := newTable("POOL", ">AVAILABLE", ">WAITING", "NOT AVAILABLE")
	severities := v.now.PoolSeverities()
	for _, p := range v.now.Pools {
		var unavailable []string
		for _, u := range p.Upstreams {
			if !status.IsAvailable(u) {
				unavailable = append(unavailable, u.Address+textIf(u.Backup, " (backup)"))
			}
		}
		if len(unavailable) > 0 {
			unavailable = []string{format.Few(unavailable)}
		}
		if p.Reason != "" {
			unavailable = append(unavailable, p.Reason)
		}
		t.add(severityStyles[severities[p.Place]], poolName(p.Place), count(p.Available)+" of "+count(len(p.Upstreams)), count(p.Waiting), strings.Join(unavailable, ", "))
	}
	return t
}

func poolName(p pool.Place) string {
	if p.Pool != "" {
		return p.Pool
	}
	return p.Server + " route " + p.Route
}

// upstreamStyle also marks what is no problem but is passing: a drain, a weight, and a first check.
func upstreamStyle(u pool.Status) style {
	bySeverity := severityStyles[status.SeverityOf(u)]
	if len(u.Overrides) > 0 || u.State == pool.Checking {
		return max(warning, bySeverity)
	}
	return bySeverity
}

func (v statusView) upstreams() *table {
	t := newTable("UPSTREAM", "STATE", ">FOR", ">OPEN", "REASON")
	for _, u := range v.now.Upstreams {
		notes := describeOverrides(u, v.now.Time)
		if u.Reason != "" {
			notes = append(notes, status.Reason(u.Address, u.Reason))
		}
		t.add(upstreamStyle(u), u.Address, upstreamState(u), duration(v.now.Time.Sub(u.Since).Seconds()), count(u.Connections), strings.Join(notes, "; "))
	}
	return t
}

// describeOverrides returns a phrase for each drain and weight, with its age.
func describeOverrides(u pool.Status, now time.Time) (phrases []string) {
	for _, o := range u.Overrides {
		phrase := "drained"
		if !o.Drain {
			phrase = fmt.Sprint("weight ", o.Weight, " set")
		}
		phrase += textIf(o.Pool != "", " in "+o.Pool) + " " + duration(now.Sub(o.Since).Seconds()) + " ago"
		phrases = append(phrases, phrase+textIf(!o.Until.IsZero(), ", "+duration(o.Until.Sub(now).Seconds())+" left"))
	}
	return phrases
}

// upstreamState has trouble in capitals, which stand out without colour too.
func upstreamState(u pool.Status) string {
	state := string(u.State)
	if u.Removed {
		state = "removed"
	} else if u.State != pool.Up {
		state = strings.ToUpper(state)
	}
	return state + textIf(u.Draining, " and draining")
}
