//go:build unix

// Command primitives prints what the event loop's basic operations cost, beside asyncio's.
//
//	cd tests/bench && go run ./primitives
//
// Each figure is the CPU time of a fresh process, and the median of several, taken in turns.
package main

import (
	_ "embed"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

//go:embed asyncio_primitives.py
var asyncioScript string

var (
	only    = flag.String("run", "", "measure only the operations that match this regular expression")
	sizes   = flag.String("pending", "10,1000000", "how many operations are pending at once")
	repeats = flag.Int("repeats", 3, "how many times each figure is taken")
	python  = flag.String("python", "/usr/bin/python3", "the interpreter whose asyncio is measured")
	child   = flag.Bool("child", false, "take one figure, for the arguments: operation, pending, rounds")
)

// Both sides run for some tenths of a second at least, and for several of their collector's cycles.
const (
	ourOperations     = 5_000_000
	asyncioOperations = 200_000
	leastRounds       = 2
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	do := compare
	if *child {
		do = takeFigure
	}
	if err := do(); err != nil {
		log.Fatal(err)
	}
}

func compare() error {
	chosen, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	fmt.Printf("%-15s %9s %11s %11s %8s\n", "operation", "pending", "ioloop ns", "asyncio ns", "ratio")
	for _, w := range workloads {
		if !chosen.MatchString(w.name) {
			continue
		}
		for size := range strings.SplitSeq(*sizes, ",") {
			pending, err := strconv.Atoi(size)
			if err != nil || pending < 1 || *repeats < 1 {
				return fmt.Errorf("-pending and -repeats take numbers above zero, not %q and %d", size, *repeats)
			}
			if err := printRow(w.name, pending); err != nil {
				return err
			}
		}
	}
	return nil
}

func printRow(name string, pending int) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var ours, theirs, ratios []float64
	for range *repeats {
		our, err := figureFrom([]string{self, "-child"}, name, pending, ourOperations)
		if err != nil {
			return err
		}
		their, err := figureFrom([]string{*python, "-c", asyncioScript}, name, pending, asyncioOperations)
		if err != nil {
			return err
		}
		ours, theirs, ratios = append(ours, our), append(theirs, their), append(ratios, their/our)
	}
	fmt.Printf("%-15s %9d %11.0f %11.0f %7.1f×\n", name, pending, median(ours), median(theirs), median(ratios))
	return nil
}

func figureFrom(command []string, name string, pending, operations int) (float64, error) {
	rounds := max(leastRounds, operations/pending)
	process := exec.Command(command[0], append(command[1:], name, strconv.Itoa(pending), strconv.Itoa(rounds))...)
	process.Stderr = os.Stderr
	output, err := process.Output()
	if err != nil {
		return 0, fmt.Errorf("measuring %s with %s: %w", name, command[0], err)
	}
	return strconv.ParseFloat(strings.TrimSpace(string(output)), 64)
}

func takeFigure() error {
	var name string
	var pending, rounds int
	if _, err := fmt.Sscan(strings.Join(flag.Args(), " "), &name, &pending, &rounds); err != nil {
		return err
	}
	i := slices.IndexFunc(workloads, func(w workload) bool { return w.name == name })
	if i < 0 {
		return fmt.Errorf("there is no operation called %q", name)
	}
	cost, err := workloads[i].measure(pending, rounds)
	if err == nil {
		fmt.Println(cost)
	}
	return err
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
