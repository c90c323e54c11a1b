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
	if s.reviewTimer != nil {
		s.reviewTimer.Stop()
	}
	s.reviewTimer = time.AfterFunc(next.Sub(now), s.review)
}

// review ends the settings whose time is up, and those whose address has left.
func (s *State) review() {
	s.mu.Lock()
	s.publishSettings()
	s.mu.Unlock()

	gone := s.longAbsent()
	if len(gone) == 0 {
		return
	}
	// A failure to save is logged, and the rest is tried again at the next review.
	_ = s.set(func(now time.Time) (settingTable, error) {
		made := settingTable{}
		for k, r := range *s.settings.Load() {
			if gone[k.Target] {
				made[k] = record{term: r.undo(now)}
				s.logEnd(k, "its address has been in no pool for ten minutes")
			}
		}
		return made, nil
	})
}

// longAbsent returns the targets that no instance has listed for absenceLimit.
func (s *State) longAbsent() (gone map[Target]bool) {
	unlisted := map[Target]bool{}
	for k := range *s.settings.Load() {
		if !s.usageOf(k.Target).Listed && !s.cluster.Load().mayList(k.Target) {
			unlisted[k.Target] = true
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clusterName != "" && s.cluster.Load() == nil { // what the others list is not known
		clear(unlisted)
	}
	maps.DeleteFunc(s.absent, func(target Target, _ time.Time) bool { return !unlisted[target] })
	gone = map[Target]bool{}
	for target := range unlisted {
		if since, wasAbsent := s.absent[target]; !wasAbsent {
			s.absent[target] = time.Now()
		} else if time.Since(since) >= absenceLimit {
			gone[target] = true
		}
	}
	return gone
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
	s.log().Info("an upstream's "+string(k.kind)+" has ended: "+why, k.logFields()...)
}

func (t Target) logFields() []zap.Field {
	fields := []zap.Field{zap.String("upstream", t.Address)}
	if t.Pool != "" {
		fields = append(fields, zap.String("pool", t.Pool))
	}
	return fields
}
