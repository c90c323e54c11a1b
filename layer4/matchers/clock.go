package matchers

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // for a container that has no zones of its own

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const day = 24 * time.Hour

// Clock matches by the time of day at which a client is routed. It waits for no input.
type Clock struct {
	// After is the first moment that matches, as 15:04:05 or 15:04. Default: midnight.
	After string `json:"after,omitempty"`

	// Before is the first moment that no longer does. Default: midnight.
	Before string `json:"before,omitempty"`

	// Timezone is a name such as Europe/Riga, an offset such as -03:30, or Local. Default: UTC.
	Timezone string `json:"timezone,omitempty"`

	after, before time.Duration
	zone          *time.Location
}

// CaddyModule implements caddy.Module.
func (*Clock) CaddyModule() caddy.ModuleInfo { return moduleInfo[Clock]("clock") }

// Provision implements caddy.Provisioner.
func (m *Clock) Provision(caddy.Context) (err error) {
	if m.After == "" && m.Before == "" {
		return fmt.Errorf("there is no time; write for example %s", clockExample)
	}
	m.after, err = parseTimeOfDay(m.After)
	if err != nil {
		return err
	}
	m.before, err = parseTimeOfDay(m.Before)
	if err != nil {
		return err
	}
	m.before = cmp.Or(m.before, day)
	switch {
	case m.after == m.before:
		return fmt.Errorf("no time is both from %s and before %s; write for example %s", m.After, m.Before, clockExample)
	case m.after > m.before:
		return fmt.Errorf("%s is later than %s; for a span over midnight, write %s",
			m.After, m.Before, strings.TrimSpace(fmt.Sprintf("not clock %s %s %s", m.Before, m.After, m.Timezone)))
	}
	m.zone, err = parseZone(m.Timezone)
	return err
}

const clockExample = "clock 08:00 17:30"

func parseTimeOfDay(text string) (time.Duration, error) {
	text, err := layer4.ExpandGlobals(text)
	switch {
	case err != nil || text == "":
		return 0, err
	case text == "24:00" || text == "24:00:00":
		return day, nil
	}
	for _, layout := range []string{"15:04:05", "15:04"} {
		if t, err := time.Parse(layout, text); err == nil {
			return sinceMidnight(t), nil
		}
	}
	return 0, fmt.Errorf("%q is not a time of day; write for example 17:30 or 17:30:00", text)
}

func parseZone(text string) (*time.Location, error) {
	text, err := layer4.ExpandGlobals(text)
	if err != nil {
		return nil, err
	}
	for _, layout := range []string{"-07", "-0700", "-07:00", "-07:00:00"} {
		if t, err := time.Parse(layout, text); err == nil {
			_, offset := t.Zone()
			return time.FixedZone(text, offset), nil
		}
	}
	zone, err := time.LoadLocation(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not a time zone; write for example Europe/Riga, +02, -03:30 or Local", text)
	}
	_ = zone.String() // Local is read from the disk when it is first used
	return zone, nil
}

// sinceMidnight goes by the clock's face, also on a day when that is put forward or back.
func sinceMidnight(t time.Time) time.Duration {
	hour, minute, second := t.Clock()
	return time.Duration((hour*60+minute)*60+second) * time.Second
}

// Match implements layer4.Matcher.
func (m *Clock) Match(*layer4.Client, []byte) layer4.Verdict {
	now := sinceMidnight(time.Now().In(m.zone))
	return verdictOf(m.after <= now && now < m.before)
}

// MatchesDatagrams implements layer4.DatagramMatcher.
func (*Clock) MatchesDatagrams() {}

// UnmarshalCaddyfile reads one of:
//
//	clock <after> <before> [<zone>]
//	clock after|from <time> [<zone>]
//	clock before|till|to|until <time> [<zone>]
func (m *Clock) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	if len(line.Args) < 2 || len(line.Args) > 3 {
		return line.Errorf("takes two times and perhaps a zone; write for example %s Europe/Riga, or clock after 21:00", clockExample)
	}
	const midnight = "00:00:00"
	switch first, second := line.Args[0], line.Args[1]; strings.ToLower(first) {
	case "after", "from":
		m.After, m.Before = second, midnight
	case "before", "till", "to", "until":
		m.After, m.Before = midnight, second
	default:
		m.After, m.Before = first, second
	}
	if len(line.Args) == 3 {
		m.Timezone = line.Args[2]
	}
	return line.NoBlock()
}

var _ caddy.Provisioner = (*Clock)(nil)
