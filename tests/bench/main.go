// Command bench measures what ioloop and its peers spend on the same work.
//
// Start at workloads.go, which says what is measured, and subjects.go, which says on whom.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"
)

var (
	caddyBinary    = flag.String("caddy", "../../bin/caddy", "a Caddy `binary` built with ioloop")
	baselineBinary = flag.String("baseline", "", "another Caddy `binary` with ioloop, than which nothing may be 5 % worse")
	caddyL4Binary  = flag.String("caddy-l4", "", "a Caddy `binary` built with caddy-l4")
	floorBinary    = flag.String("floor", "", "a bare epoll relay, run as: `binary` copy|splice PORT UPSTREAM_PORT")
	pythonBinary   = flag.String("python", "/usr/bin/python3", "a Python `binary` that has Tornado")
	rounds         = flag.Int("rounds", 3, "how many turns each subject takes")
	closeRounds    = flag.Int("close-rounds", 9, "how many turns a subject takes while its verdict is a close one")
	duration       = flag.Duration("duration", 300*time.Millisecond, "the measured time of one turn")
	list           = flag.Bool("list", false, "list the workloads and their targets, and run nothing")
	outDir         = flag.String("out", "", "write Markdown tables and SVG charts to this `directory`")
	profileDir     = flag.String("profile", "", "save ioloop's CPU profiles in this `directory`, from an extra turn")

	workloadFilter, peerFilter regexp.Regexp
)

func main() {
	log.SetFlags(0)
	if len(os.Args) == 4 && os.Args[1] == "serve" {
		if err := serve(os.Args[2], os.Args[3]); err != nil {
			log.Fatal(err)
		}
		return
	}
	everything := regexp.MustCompile("")
	flag.TextVar(&workloadFilter, "run", everything, "run only the workloads that match this `regexp`")
	flag.TextVar(&peerFilter, "subjects", everything, "compare ioloop only with the peers that match this `regexp`")
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal("bench: ", err)
	}
}

func run() error {
	chosen := chooseWorkloads()
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; choose workloads with -run", flag.Arg(0))
	case *rounds < 1 || *duration <= 0:
		return errors.New("-rounds and -duration must be above zero")
	case *baselineBinary != "" && !executable(*baselineBinary):
		return fmt.Errorf("-baseline: cannot run %s", *baselineBinary)
	case len(chosen) == 0:
		return fmt.Errorf("no workload matches %q; -list shows their names", &workloadFilter)
	case *list:
		return printWorkloads(os.Stdout, chosen)
	}
	if err := claimMachine(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	start := time.Now()
	var results []result
	var failures []error
	for i, w := range chosen {
		log.Printf("[%d/%d, %s] %s", i+1, len(chosen), time.Since(start).Round(time.Second), w.name)
		figures := compete(ctx, w)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		results = append(results, figures...)
		failures = append(failures, figures[0].failure())
		for _, result := range figures {
			failures = append(failures, result.print(os.Stdout))
		}
	}
	printSummary(os.Stdout, results)
	if *outDir != "" {
		failures = append(failures, writeReport(*outDir, results))
	}
	return errors.Join(failures...)
}

func chooseWorkloads() []workload {
	var all []workload
	for _, g := range groups {
		all = append(all, g.workloads...)
	}
	return slices.DeleteFunc(all, func(w workload) bool { return !workloadFilter.MatchString(w.name) })
}
