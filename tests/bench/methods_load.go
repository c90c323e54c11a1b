package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"
)

var (
	latencyBesideDownloads = method{unit: "µs, median", measure: measureBesideDownloads}
	paceOfDownloads        = method{unit: "µs of wall time per MB", measure: measurePace}
	worstBesideHandshakes  = method{unit: "µs, the worst", measure: measureBesideHandshakes}
	memoryPerStalledClient = method{unit: "bytes per connection", measure: measureStalled, fresh: true}
	cpuPerRefusal          = method{unit: "µs per connection", measure: measureRefusals}
)

// longestPause is between two probes of one client. Pauses are random, so that probes fall anywhere in a subject's cycle.
const longestPause = 10 * time.Millisecond

// probe times some work on each worker, again and again until done says so, and returns the times in order.
func probe(l load, done func() bool) ([]time.Duration, error) {
	times := make([][]time.Duration, l.workers)
	err := together(l.workers, func(i int) error {
		for len(times[i]) == 0 || !done() {
			time.Sleep(rand.N(longestPause))
			start := time.Now()
			if err := l.work(i); err != nil {
				return err
			}
			times[i] = append(times[i], time.Since(start))
		}
		return nil
	})
	return slices.Sorted(slices.Values(slices.Concat(times...))), err
}

func after(d time.Duration) func() bool {
	end := time.Now().Add(d)
	return func() bool { return time.Now().After(end) }
}

func percentile(sorted []time.Duration, percent int) float64 {
	return microseconds(sorted[min(len(sorted)*percent/100, len(sorted)-1)])
}

// measureBesideDownloads times round trips, and then new connections up to their first answer.
func measureBesideDownloads(r *rig, c *crowd, d time.Duration) (float64, error) {
	if err := c.join(r.Clients, r.Size); err != nil {
		return 0, err
	}
	downloads, err := r.startBackground()
	if err != nil {
		return 0, err
	}
	trips, tripErr := probe(c.exchanges(), after(2*d))
	visits, visitErr := probe(r.visits(), after(2*d))
	pace, err := downloads.finish()
	if err := cmp.Or(tripErr, visitErr, err); err != nil {
		return 0, err
	}
	c.further = []float64{percentile(trips, 99), percentile(visits, 50), percentile(visits, 99), pace}
	return percentile(trips, 50), nil
}

// measurePace times the downloads while the rig's clients, if it has any, make round trips.
func measurePace(r *rig, c *crowd, d time.Duration) (float64, error) {
	if err := c.join(r.Clients, r.Size); err != nil {
		return 0, err
	}
	downloads, err := r.startBackground()
	if err != nil {
		return 0, err
	}
	end := time.Now().Add(2 * d)
	_, tripErr := probe(c.exchanges(), after(2*d))
	time.Sleep(time.Until(end))
	pace, err := downloads.finish()
	return pace, cmp.Or(tripErr, err)
}

func measureBesideHandshakes(r *rig, c *crowd, _ time.Duration) (float64, error) {
	if err := c.join(r.Clients, r.Size); err != nil {
		return 0, err
	}
	burst, err := r.startBackground()
	if err != nil {
		return 0, err
	}
	trips, tripErr := probe(c.exchanges(), burst.done.Load)
	pace, err := burst.finish()
	if err := cmp.Or(tripErr, err); err != nil {
		return 0, err
	}
	c.further = []float64{pace}
	return percentile(trips, 100), nil
}

// measureStalled is measureMemory for clients that ask for a download, and read only its start.
func measureStalled(r *rig, c *crowd, _ time.Duration) (float64, error) {
	grown, err := r.growth(func(n int) error { return cmp.Or(c.join(n, downloadSize), r.awaitRest()) })
	if open := int(r.echoing.Load()); err == nil && open < r.Clients {
		err = fmt.Errorf("it kept only %d of %d connections", open, r.Clients)
	}
	return grown, err
}

// awaitRest waits until the subject uses under a twentieth of its core.
func (r *rig) awaitRest() error {
	const interval = 50 * time.Millisecond
	return r.await("come to rest", func() bool {
		share, err := r.cpu().rise(func() (float64, error) {
			time.Sleep(interval)
			return microseconds(interval), nil
		})
		return err == nil && share < 0.05
	})
}

// measureRefusals has clients connect and ask, and expects each to be closed with no answer.
func measureRefusals(r *rig, _ *crowd, d time.Duration) (float64, error) {
	visits := r.visits()
	visit := visits.work
	visits.work = func(i int) error {
		err := visit(i)
		if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
			return nil
		}
		return cmp.Or(err, errors.New("a dead upstream answered"))
	}
	return r.cpu().perUnit(visits, d)
}
