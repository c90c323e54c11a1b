package admin

import (
	"fmt"
	"strings"
	"time"

	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// shownUnavailable is how many of its upstreams a pool's row names.
const shownUnavailable = 3

func exhaustedPools(pools []upstream.PoolStatus) (n int) {
	for _, p := range pools {
		if p.Available == 0 {
			n++
		}
	}
	return n
}

func (v statusView) pools() *table {
	t := newTable("POOL", ">AVAILABLE", ">WAITING", "NOT AVAILABLE")
	for _, p := range v.now.Pools {
		var unavailable []string
		for _, u := range p.Upstreams {
			if u.State != upstream.Up || u.Draining {
				unavailable = append(unavailable, u.Address+textIf(u.Backup, " (backup)"))
			}
		}
		if len(unavailable) > shownUnavailable {
			unavailable = append(unavailable[:shownUnavailable], "...")
		}
		if p.Reason != "" {
			unavailable = append(unavailable, p.Reason)
		}
		t.add(poolStyle(p), poolName(p.Place), count(p.Available)+" of "+count(len(p.Upstreams)), count(p.Waiting), strings.Join(unavailable, ", "))
	}
	return t
}

func poolName(p upstream.Place) string {
	if p.Pool != "" {
		return p.Pool
	}
	return p.Server + " route " + p.Route
}

func poolStyle(p upstream.PoolStatus) style {
	switch {
	case p.Available == 0:
		return alarm
	case p.Waiting > 0 || p.Reason != "":
		return warning
	}
	return plain
}

var healthStyles = map[upstream.Health]style{upstream.Failing: warning, upstream.Checking: warning, upstream.Down: alarm}

func upstreamStyle(u upstream.Status) style {
	if u.Draining {
		return max(healthStyles[u.State], warning)
	}
	return healthStyles[u.State]
}

func (v statusView) upstreams() *table {
	t := newTable("UPSTREAM", "STATE", ">FOR", ">OPEN", "REASON")
	for _, u := range v.now.Upstreams {
		notes := describeOverrides(u, v.now.Time)
		if u.Reason != "" {
			notes = append(notes, shortReason(u.Address, u.Reason))
		}
		t.add(upstreamStyle(u), u.Address, upstreamState(u), duration(v.now.Time.Sub(u.Since).Seconds()), count(u.Connections), strings.Join(notes, "; "))
	}
	return t
}

// describeOverrides returns a phrase for each drain and weight, with its age.
func describeOverrides(u upstream.Status, now time.Time) (phrases []string) {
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

// shortReason leaves out what the row already says, so that the rest fits on the screen.
func shortReason(address, reason string) string {
	reason = strings.TrimPrefix(strings.TrimPrefix(reason, "dial tcp "+address+": "), "connect: ")
	return strings.TrimSuffix(reason, ": i/o timeout")
}

// upstreamState has trouble in capitals, which stand out without colour too.
func upstreamState(u upstream.Status) string {
	state := string(u.State)
	if u.Removed {
		state = "removed"
	} else if u.State != upstream.Up {
		state = strings.ToUpper(state)
	}
	return state + textIf(u.Draining, " and draining")
}
