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
