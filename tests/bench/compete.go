package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const profileSeconds = 3

// An entrant is one subject in one workload.
type entrant struct {
	target
	figures []float64 // one for each round
	skipped bool
	err     error
	rig     *rig
}

// compete has ioloop and its peers take turns, so that a change in the machine's speed touches a round's figures alike.
func compete(ctx context.Context, w workload) result {
	entrants := []*entrant{{target: target{peer: cmp.Or(w.own, "ioloop")}}}
	for _, t := range w.targets {
		if peerFilter.MatchString(t.peer) {
			entrants = append(entrants, &entrant{target: t})
		}
	}
	for _, e := range entrants {
		e.skipped = !subjects[e.peer].installed()
		defer e.stop()
	}
	for round := range *rounds {
		for i := range entrants {
			// Each round starts with a different subject.
			if e := entrants[(round+i)%len(entrants)]; e.running() && ctx.Err() == nil {
				e.takeTurn(w, func(r *rig) error {
					figure, err := r.measure(w.method, *duration)
					e.figures = append(e.figures, figure)
					return err
				})
			}
		}
	}
	if own := entrants[0]; *profileDir != "" && subjects[own.peer].program == ioloop && own.running() && ctx.Err() == nil {
		own.takeTurn(w, func(r *rig) error { return r.saveProfile(w) })
	}
	return result{workload: w, entrants: entrants}
}

func (e *entrant) running() bool { return !e.skipped && e.err == nil }

func (e *entrant) takeTurn(w workload, turn func(*rig) error) {
	var err error
	if e.rig == nil {
		e.rig, err = startRig(subjects[e.peer], w.scenario)
	}
	if err == nil {
		err = turn(e.rig)
	}
	if err != nil {
		e.err = fmt.Errorf("%s: %s: %w", w.name, e.peer, e.rig.explain(err))
	}
	if err != nil || w.method.fresh {
		e.stop()
	}
}

func (e *entrant) stop() {
	if e.rig != nil {
		e.rig.close()
		e.rig = nil
	}
}

func (r *rig) measure(m method, d time.Duration) (float64, error) {
	c := &crowd{rig: r}
	figure, err := m.measure(r, c, d)
	return figure, cmp.Or(err, c.leave())
}

// saveProfile takes a turn of its own, since profiling has a cost.
func (r *rig) saveProfile(w workload) error {
	measured := make(chan error)
	go func() {
		_, err := r.measure(w.method, profileSeconds*time.Second)
		measured <- err
	}()
	profile, err := r.askAdmin(fmt.Sprint("/debug/pprof/profile?seconds=", profileSeconds))
	if err := errors.Join(err, <-measured, os.MkdirAll(*profileDir, 0o755)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(*profileDir, strings.ReplaceAll(w.name, "/", "-")+".prof"), profile, 0o644)
}
