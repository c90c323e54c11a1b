package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

func newTable(out io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0) }

func printWorkloads(out io.Writer, workloads []workload) error {
	table := newTable(out)
	var all []workload
	for _, w := range workloads {
		all = append(all, w.figures()...)
	}
	for _, w := range all {
		var targets []string
		for _, t := range w.targets {
			targets = append(targets, strings.TrimSpace(t.peer+" "+describeTimes(t.times)))
		}
		if w.ceiling > 0 {
			targets = append(targets, fmt.Sprint("under ", w.ceiling))
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", w.name, w.heading(), strings.Join(targets, ", "))
	}
	return table.Flush()
}

func (w workload) heading() string { return w.title + ": " + w.method.unit }

func (r result) print(out io.Writer) error {
	table := newTable(out)
	fmt.Fprintf(table, "%s - %s\n  subject\tmedian (range)\tioloop is cheaper by\ttarget\t\n", r.name, r.heading())
	for _, row := range r.rows() {
		fmt.Fprintf(table, "  %s\t%s\t%s\t%s\t%s\n", row.subject, row.figure, row.ratio, row.target, row.verdict)
	}
	fmt.Fprintln(table)
	return table.Flush()
}

func printSummary(out io.Writer, results []result) {
	verdicts, absent := map[string]int{}, map[string]string{}
	for _, r := range results {
		for i, row := range r.rows() {
			verdicts[row.verdict]++
			switch row.verdict {
			case missed:
				fmt.Fprintf(out, "Missed %s, %s: %s, target %s\n", r.name, row.subject, cmp.Or(row.ratio, row.figure), row.target)
			case skipped:
				absent[row.subject] = r.entrants[i].subject.install
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(absent)) {
		fmt.Fprintf(out, "Skipped %s: %s\n", name, absent[name])
	}
	fmt.Fprintf(out, "%d met, %d missed, %d unclear, %d failed, %d skipped\n",
		verdicts[met], verdicts[missed], verdicts[unclear], verdicts[failed], verdicts[skipped])
}

// writeReport writes results.md, with a table and a chart for each group that ran.
func writeReport(dir string, results []result) error {
	errs := []error{os.MkdirAll(dir, 0o755)}
	page := fmt.Appendf(nil, "# Benchmark results\n\n%s. Medians of %d to %d rounds of %s, with the lowest and the highest.\n",
		describeMachine(), *rounds, max(*rounds, *closeRounds), *duration)
	for _, g := range groups {
		ran := slices.DeleteFunc(slices.Clone(results), func(r result) bool {
			name, _, _ := strings.Cut(r.name, ":")
			return !slices.ContainsFunc(g.workloads, func(w workload) bool { return w.name == name })
		})
		if len(ran) == 0 {
			continue
		}
		page = fmt.Appendf(page, "\n## %[1]s\n\n![%[1]s](%s.svg)\n\n%s", g.title, g.name, markdownTable(ran))
		errs = append(errs, os.WriteFile(filepath.Join(dir, g.name+".svg"), drawChart(g.title, ran), 0o644))
	}
	return errors.Join(append(errs, os.WriteFile(filepath.Join(dir, "results.md"), page, 0o644))...)
}

func markdownTable(results []result) []byte {
	table := []byte("| Workload | Subject | Figure | ioloop is cheaper by | Target | |\n|---|---|--:|--:|---|---|\n")
	for _, r := range results {
		heading := r.heading()
		for _, row := range r.rows() {
			cells := []string{heading, row.subject, row.figure, row.ratio, row.target, row.verdict}
			table = fmt.Appendf(table, "| %s |\n", strings.Join(cells, " | "))
			heading = ""
		}
	}
	return table
}

func describeMachine() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo")
	if _, rest, found := strings.Cut(string(info), "model name\t: "); found {
		model, _, _ = strings.Cut(rest, "\n")
	}
	return fmt.Sprintf("%s, %d cores, %s", model, runtime.NumCPU(), runtime.Version())
}
