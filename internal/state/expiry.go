package state

import (
	"maps"
	"time"

	"go.uber.org/zap"
)

const (
	// absenceLimit ends the settings of an address that is in no pool, since a pod's address is soon given to another.
	absenceLimit = 10 * time.Minute
	// reviewInterval is how often the pools are asked, while anything is set.
	reviewInterval = 5 * time.Second
)

// scheduleReview needs the lock.
func (s *State) scheduleReview(now time.Time) {
	inForce := *s.settings.Load()
	if len(inForce) == 0 {
		clear(s.absent)
		return
	}
	// On a grid, so that frequent commands cannot put it off.
	next := now.Truncate(reviewInterval).Add(reviewInterval)
	for _, r := range inForce {
		if _, until := r.times(); !until.IsZero() && until.Before(next) {
			next = until
		}
	}
	if s.timer != nil {
		s.timer.Stop()
	}
	s.timer = time.AfterFunc(next.Sub(now), s.review)
}

// review ends the settings whose time is up, and those whose address has left.
func (s *State) review() {
	unlisted := map[Target]bool{}
	for k := range *s.settings.Load() {
		if !s.usageOf(k.Target).Listed {
			unlisted[k.Target] = true
		}
	}
	_ = s.command(func(now time.Time) (settingTable, error) { return s.endingAbsent(unlisted, now), nil })
}

func (s *State) endingAbsent(unlisted map[Target]bool, now time.Time) settingTable {
	if s.absent == nil {
		s.absent = map[Target]time.Time{}
	}
	maps.DeleteFunc(s.absent, func(target Target, _ time.Time) bool { return !unlisted[target] })
	changes := settingTable{}
	for k, r := range *s.settings.Load() {
		since, wasAbsent := s.absent[k.Target]
		switch {
		case unlisted[k.Target] && !wasAbsent:
			s.absent[k.Target] = now
		case wasAbsent && now.Sub(since) >= absenceLimit:
			changes[k] = record{term: r.undo(now)}
			s.logEnd(k, "its address has been in no pool for ten minutes")
		}
	}
	return changes
}

// logExpired logs the settings that have ended with no command.
func (s *State) logExpired(before, after settingTable) {
	for k, r := range before {
		if _, stays := after[k]; !stays && s.records[k] == r {
			s.logEnd(k, "its time is up")
		}
	}
}

func (s *State) logEnd(k key, why string) {
	fields := []zap.Field{zap.String("upstream", k.Address)}
	if k.Pool != "" {
		fields = append(fields, zap.String("pool", k.Pool))
	}
	s.log().Info("an upstream's "+string(k.kind)+" has ended: "+why, fields...)
}
