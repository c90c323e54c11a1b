package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const profileSeconds = 3

// An entrant is one subject in one workload.
type entrant struct {
	target
	subject subject
	figures []float64   // one for each round
	further [][]float64 // for each round, those of workload.further
	skipped bool
	err     error
	rig     *rig
}

// compete has ioloop and its peers take turns, so that a change in the machine's speed touches a round's figures alike.
// It returns a result for each of the workload's figures.
func compete(ctx context.Context, w workload) []result {
	entrants := enter(w)
	for _, e := range entrants {
		defer e.stop()
	}
	playing := entrants
	for round := 0; len(playing) > 0 && round < max(*rounds, *closeRounds) && ctx.Err() == nil; round++ {
		for i := range playing {
			// Each round starts with a different subject.
			if e := playing[(round+i)%len(playing)]; e.running() && ctx.Err() == nil {
				e.takeTurn(w, func(r *rig) error {
					figure, further, err := r.measure(w.method, *duration)
					e.figures, e.further = append(e.figures, figure), append(e.further, further)
					return err
				})
			}
		}
		if round+1 >= *rounds && ctx.Err() == nil {
			playing = undecided(w, entrants)
		}
	}
	if own := entrants[0]; *profileDir != "" && own.subject.program == ioloop && own.running() && ctx.Err() == nil {
		own.takeTurn(w, func(r *rig) error { return r.saveProfile(w) })
	}
	return resultsOf(w, entrants)
}

// enter puts ioloop first.
func enter(w workload) []*entrant {
	var entrants []*entrant
	add := func(t target, s subject) {
		if len(entrants) == 0 || peerFilter.MatchString(t.peer) {
			entrants = append(entrants, &entrant{target: t, subject: s, skipped: !s.installed()})
		}
	}
	own := cmp.Or(w.own, "ioloop")
	add(target{peer: own}, subjects[own])
	// A workload with no peer has a figure near zero, which gives no ratio.
	if earlier, ok := baselineOf(subjects[own]); ok && *baselineBinary != "" && len(w.targets) > 0 {
		add(target{baseline, within(5)}, earlier)
	}
	for _, t := range w.targets {
		add(t, subjects[t.peer])
	}
	return entrants
}

// undecided returns ioloop and the peers against which a verdict is close, or nobody.
func undecided(w workload, entrants []*entrant) []*entrant {
	playing, results := []*entrant{entrants[0]}, resultsOf(w, entrants)
	for i, e := range entrants {
		if slices.ContainsFunc(results, func(r result) bool { return r.isClose(r.entrants[i]) }) {
			playing = append(playing, e)
		}
	}
	if len(playing) == 1 {
		return nil
	}
	return playing
}

func resultsOf(w workload, entrants []*entrant) []result {
	results := []result{{w, entrants}}
	for i, further := range w.figures()[1:] {
		r := result{workload: further}
		for _, e := range entrants {
			same := &entrant{target: e.target, subject: e.subject, skipped: e.skipped, err: e.err}
			if at := slices.IndexFunc(further.targets, func(t target) bool { return t.peer == e.peer }); at >= 0 {
				same.target = further.targets[at]
			}
			if e.running() {
				for _, figures := range e.further {
					same.figures = append(same.figures, figures[i])
				}
			}
			r.entrants = append(r.entrants, same)
		}
		results = append(results, r)
	}
	return results
}

func (e *entrant) running() bool { return !e.skipped && e.err == nil }

func (e *entrant) takeTurn(w workload, turn func(*rig) error) {
	var err error
	if e.rig == nil {
		e.rig, err = startRig(e.subject, w.scenario)
	}
	exited := errors.Is(err, errExited)
	if err == nil {
		err = turn(e.rig)
	}
	if e.peer == baseline && (exited && len(e.figures) == 0 || errors.Is(err, errors.ErrUnsupported)) {
		e.skipped = true // It is older than what the workload measures.
		e.stop()
		return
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

func (r *rig) measure(m method, d time.Duration) (figure float64, further []float64, err error) {
	c := &crowd{rig: r}
	figure, err = m.measure(r, c, d)
	return figure, c.further, cmp.Or(err, c.leave())
}

// saveProfile takes a turn of its own, since profiling has a cost.
func (r *rig) saveProfile(w workload) error {
	measured := make(chan error)
	go func() {
		_, _, err := r.measure(w.method, profileSeconds*time.Second)
		measured <- err
	}()
	profile, err := r.askAdmin(fmt.Sprint("/debug/pprof/profile?seconds=", profileSeconds))
	if err := errors.Join(err, <-measured, os.MkdirAll(*profileDir, 0o755)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(*profileDir, strings.ReplaceAll(w.name, "/", "-")+".prof"), profile, 0o644)
}
