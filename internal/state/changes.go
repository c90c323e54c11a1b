package state

import (
	"maps"
	"slices"
	"time"
)

// changes are some records, each the latest for its thing. They never change once made,
// and merging gives the same result in any order, however often a change arrives.
type changes struct {
	settings settingTable
	bans     []banRecord // in order
}

func (c changes) count() int { return len(c.settings) + len(c.bans) }

// with returns the merger of c and other.
func (c changes) with(other changes) changes {
	merged := changes{settingTable{}, mergeBans(c.bans, other.bans)}
	merged.settings.merge(c.settings)
	merged.settings.merge(other.settings)
	return merged
}

// newsTo returns the records of c that are later than other's.
func (c changes) newsTo(other changes) changes {
	settings, bans := settingTable{}, banTable{older: other.bans}
	settings.merge(other.settings)
	return changes{settings.merge(c.settings), bans.news(c.bans)}
}

func (c changes) without(unwanted func(term) bool) changes {
	settings := maps.Clone(c.settings)
	maps.DeleteFunc(settings, func(_ key, r record) bool { return unwanted(r.term) })
	return changes{settings, bansWithout(c.bans, func(b banRecord) bool { return unwanted(b.term()) })}
}

func (c changes) inForce(now time.Time) changes {
	return c.without(func(t term) bool { return !t.inForce(now) })
}

func (c changes) remembered(now time.Time) changes {
	return c.without(func(t term) bool { return t.forgotten(now) })
}

// bansWithout leaves bans as it is, and copies it only if it must.
func bansWithout(bans []banRecord, unwanted func(banRecord) bool) []banRecord {
	kept := 0
	for _, ban := range bans {
		if !unwanted(ban) {
			kept++
		}
	}
	if kept == len(bans) {
		return bans
	}
	wanted := slices.Grow([]banRecord(nil), kept)
	for _, ban := range bans {
		if !unwanted(ban) {
			wanted = append(wanted, ban)
		}
	}
	return wanted
}
