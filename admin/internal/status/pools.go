package status

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/caddy-ioloop/ioloop/admin/internal/format"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/checks"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

// judgePool goes by the pool's own view of its members, since another pool may check the same address in another way.
func judgePool(p pool.Overview) (problems []Problem) {
	about := aboutPool(p.Place)
	broken := filter(p.Upstreams, func(m pool.MemberStatus) bool { return SeverityOf(m.Status) != "" })
	switch {
	case p.Available == 0:
		problems = append(problems, exhausted(p.Place, whyExhausted(p)))
	case isFull(p):
		problems = append(problems, about.as(Alarm, "it is full", "each available upstream has reached max_connections"))
	}
	if p.Available > 0 && len(broken) > 0 {
		text := format.Count(len(broken)) + " of " + format.Plural(len(p.Upstreams), "upstream") + " " + statesOf(broken)
		problems = append(problems, about.as(Warning, text, describe(broken)))
	}
	if p.Available > 0 && p.Reason != "" {
		problems = append(problems, about.as(Warning, "its list of upstreams cannot be renewed", layer4.Printable(p.Reason)))
	}
	if p.Waiting > 0 {
		problems = append(problems, about.as(Warning, format.Plural(p.Waiting, "client")+" waiting for an upstream", ""))
	}
	return problems
}

// PoolSeverities returns how bad each pool's worst problem is.
func (r Report) PoolSeverities() map[pool.Place]Severity {
	severities := map[pool.Place]Severity{}
	for _, p := range slices.Backward(r.Problems) {
		severities[p.Pool] = p.Severity
	}
	return severities
}

func aboutPool(place pool.Place) Problem {
	if place.Pool != "" {
		return Problem{Subject: "Pool " + place.Pool, Pool: place}
	}
	return Problem{Subject: fmt.Sprintf("Server %s, route %s", place.Server, place.Route), Pool: place}
}

func exhausted(place pool.Place, detail string) Problem {
	problem := aboutPool(place).as(Alarm, "no upstream is available", detail)
	problem.FailsCheck = true
	return problem
}

func whyExhausted(p pool.Overview) string {
	switch {
	case p.Reason != "":
		return layer4.Printable(p.Reason)
	case len(p.Upstreams) == 0:
		return "none is listed"
	}
	return describe(p.Upstreams)
}

func isFull(p pool.Overview) bool {
	serving := filter(p.Upstreams, IsAvailable)
	return len(serving) > 0 && len(filter(serving, IsFull)) == len(serving)
}

// IsAvailable reports whether an upstream may have new clients, if it has room.
func IsAvailable(m pool.MemberStatus) bool {
	return m.State == pool.Up && !m.Draining && m.Weight > 0
}

// IsFull reports whether an upstream has reached max_connections.
func IsFull(m pool.MemberStatus) bool {
	return m.MaxConnections > 0 && m.Connections >= m.MaxConnections
}

// SeverityOf rates an upstream by itself. It is no problem that one is drained for work on it, or is a healthy replica.
func SeverityOf(u pool.Status) Severity {
	switch {
	case u.Draining, checks.IsOtherRole(u.Reason):
		return ""
	case u.State == pool.Down:
		return Alarm
	case u.State == pool.Failing:
		return Warning
	}
	return ""
}

func statesOf(members []pool.MemberStatus) string {
	var states []string
	for _, m := range members {
		states = append(states, string(m.State))
	}
	slices.Sort(states)
	return strings.Join(slices.Compact(states), " or ")
}

// describe says why members get no clients, and names a few for each reason.
func describe(members []pool.MemberStatus) string {
	var reasons []string
	addresses := map[string][]string{}
	for _, m := range members {
		why := string(m.State)
		switch {
		case m.Draining:
			why = "draining"
		case m.Reason != "":
			why = Reason(m.Address, m.Reason)
		case m.State == pool.Up && m.Weight == 0:
			why = "weight 0"
		}
		if addresses[why] == nil {
			reasons = append(reasons, why)
		}
		addresses[why] = append(addresses[why], m.Address)
	}
	var groups []string
	for _, why := range reasons {
		groups = append(groups, format.Few(addresses[why])+" ("+why+")")
	}
	return format.Few(groups)
}

func filter(members []pool.MemberStatus, keep func(pool.MemberStatus) bool) (kept []pool.MemberStatus) {
	for _, m := range members {
		if keep(m) {
			kept = append(kept, m)
		}
	}
	return kept
}

// systemCall is how package net names the call that failed, after the addresses.
var systemCall = regexp.MustCompile(`^(connect|read|write|recvm?msg|sendm?msg): `)

// Reason escapes a peer's text in an error, and leaves out the address at its start, so that the cause comes first.
func Reason(address, reason string) string {
	operation, cause, found := strings.Cut(reason, address+": ")
	if found && !strings.Contains(operation, ": ") && strings.Count(operation, " ") == 2 { // such as "dial tcp " or "read udp 10.0.0.9:53->"
		reason = systemCall.ReplaceAllString(cause, "")
	}
	return layer4.Printable(strings.TrimSuffix(reason, ": i/o timeout"))
}
