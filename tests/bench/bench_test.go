package main

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestWorkloadsHaveDistinctNamesAndKnownSubjects(t *testing.T) {
	seen := map[string]bool{}
	for _, g := range groups {
		for _, w := range g.workloads {
			if seen[w.name] {
				t.Errorf("two workloads are named %s", w.name)
			}
			seen[w.name] = true
			for _, target := range append([]target{{peer: cmp.Or(w.own, "ioloop")}}, w.targets...) {
				if _, known := subjects[target.peer]; !known {
					t.Errorf("%s names the unknown subject %s", w.name, target.peer)
				}
			}
		}
	}
}

func TestOnlyTheExactAnswerIsAccepted(t *testing.T) {
	for answer, right := range map[string]bool{"200 2\nok": true, "200 2\nno": false, "200 2\no": false, "200 2\nok!": false} {
		err := expect(iotest.HalfReader(strings.NewReader(answer)), make([]byte, 6), []byte("200 2\n"), []byte("ok"))
		if (err == nil) != right {
			t.Errorf("%q: got %v", answer, err)
		}
	}
}

func TestEchoMustBeReversedWhereverItWasCut(t *testing.T) {
	sent := letters(3, 16*kb)
	reversed := slices.Clone(sent)
	reversePieces(reversed[:4096])
	reversePieces(reversed[4096:])
	damaged := slices.Clone(reversed)
	damaged[5000]++

	if err := checkReversedPieces(sent, reversed); err != nil {
		t.Error(err)
	}
	if checkReversedPieces(sent, damaged) == nil {
		t.Error("a damaged answer was accepted")
	}
	if checkReversedPieces(sent, slices.Clone(sent)) == nil {
		t.Error("an answer that was not reversed was accepted")
	}
}

func TestVerdictFollowsTheMedianOfTheRoundsRatios(t *testing.T) {
	own := &entrant{figures: []float64{10, 20, 40}}
	for times, verdict := range map[float64]string{3: met, 3.1: missed, 0: ""} {
		peer := &entrant{target: target{times: times}, figures: []float64{30, 100, 80}}
		row := result{entrants: []*entrant{own, peer}}.row(peer)
		if row.ratio != "3.00× (2.00–5.00)" || row.verdict != verdict {
			t.Errorf("with a target of %v: got %+v, want %q", times, row, verdict)
		}
	}
}

func TestOnlyACloseVerdictGetsMoreRounds(t *testing.T) {
	own := &entrant{figures: []float64{10, 10, 10}}
	for times, want := range map[float64]bool{0: false, 1.85: false, 2: true, 2.1: true, 2.5: false} {
		peer := &entrant{target: target{times: times}, figures: []float64{19, 20, 30}}
		if got := slices.Contains(undecided(workload{}, []*entrant{own, peer}), peer); got != want {
			t.Errorf("with a target of %v: got %v", times, got)
		}
	}
}

func TestAFurtherFigureHasItsOwnTargetsAndKeepsTheBaselines(t *testing.T) {
	w := workload{further: []figure{{name: "p99", targets: []target{{"haproxy", 2}}}}}
	results := resultsOf(w, []*entrant{
		{figures: []float64{1}, further: [][]float64{{10}}},
		{target: target{baseline, within(5)}, figures: []float64{1}, further: [][]float64{{9}}},
		{target: target{"haproxy", 5}, figures: []float64{4}, further: [][]float64{{30}}},
	})
	for i, want := range [][]string{{met, missed}, {missed, met}} {
		if rows := results[i].rows(); rows[1].verdict != want[0] || rows[2].verdict != want[1] {
			t.Errorf("figure %d: got %+v, want %q", i, rows, want)
		}
	}
}
