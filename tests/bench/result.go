package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
)

// A result is what came of one workload. The first entrant is ioloop.
type result struct {
	workload
	entrants []*entrant
}

func (r result) failure() error {
	var errs []error
	for _, e := range r.entrants {
		errs = append(errs, e.err)
	}
	return errors.Join(errs...)
}

const (
	met     = "met"
	missed  = "MISSED"
	unclear = "unclear" // memory that did not grow gives no ratio
	failed  = "FAILED"
	skipped = "skipped"
)

// A row is one entrant, as text.
type row struct{ subject, figure, ratio, target, verdict string }

func (r result) rows() []row {
	rows := make([]row, len(r.entrants))
	for i, e := range r.entrants {
		rows[i] = r.row(e)
	}
	return rows
}

func (r result) row(e *entrant) row {
	row := row{subject: e.peer, target: describeTimes(e.times)}
	own := r.entrants[0]
	if e == own && r.ceiling > 0 {
		row.target = fmt.Sprint("under ", r.ceiling)
	}
	switch {
	case e.skipped:
		row.verdict = skipped
		return row
	case e.err != nil:
		row.verdict = failed
		return row
	}
	row.figure = withSpread(e.figures, "")
	switch {
	case e == own:
		row.verdict = judge(r.ceiling, median(e.figures) < r.ceiling)
	case !own.running():
	case min(median(own.figures), median(e.figures)) <= 0:
		row.verdict = unclear
	default:
		ratios := r.ratios(e)
		row.ratio, row.verdict = withSpread(ratios, "×"), judge(e.times, median(ratios) >= e.times)
	}
	return row
}

// ratios says how many times cheaper than a peer ioloop was in each of the peer's rounds.
func (r result) ratios(peer *entrant) []float64 {
	ratios := make([]float64, len(peer.figures))
	for round := range ratios {
		ratios[round] = peer.figures[round] / max(r.entrants[0].figures[round], 0)
	}
	return ratios
}

// isClose reports whether a ratio is within 10 % of its target, and has missed that in any round.
func (r result) isClose(peer *entrant) bool {
	if !peer.running() || !r.entrants[0].running() || peer.times == 0 {
		return false
	}
	ratios := r.ratios(peer)
	return math.Abs(median(ratios)/peer.times-1) < 0.1 && slices.Min(ratios) < peer.times
}

func judge(target float64, reached bool) string {
	switch {
	case target == 0:
		return ""
	case reached:
		return met
	}
	return missed
}

func describeTimes(times float64) string {
	switch {
	case times == 0:
		return ""
	case times < 1:
		return fmt.Sprintf("within %.0f %%", 100/times-100)
	}
	return fmt.Sprint(times, "×")
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// withSpread gives the median, then the lowest and the highest.
func withSpread(values []float64, suffix string) string {
	if len(values) == 1 {
		return number(values[0]) + suffix
	}
	return fmt.Sprintf("%s%s (%s–%s)", number(median(values)), suffix, number(slices.Min(values)), number(slices.Max(values)))
}

// number keeps about three digits, with no exponent.
func number(value float64) string {
	decimals := 3
	for limit := 1.0; decimals > 0 && max(value, -value) >= limit; limit *= 10 {
		decimals--
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}
