package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"
)

// A method takes one figure from a rig, in about the given time. Lower is better.
type method struct {
	unit    string
	measure func(r *rig, c *crowd, d time.Duration) (float64, error)
	fresh   bool // each turn needs a new process
}

var (
	cpuPerMessage         = method{unit: "µs per message", measure: measureMessages}
	cpuPerMB              = method{unit: "µs per MB", measure: measureBulk}
	cpuPerConnection      = method{unit: "µs per connection", measure: measureVisits}
	cpuAtRest             = method{unit: "µs per second", measure: measureRest}
	tailLatency           = method{unit: "µs, 99th percentile", measure: measureTail}
	allocationsPerMessage = method{unit: "allocations per message", measure: measureAllocations}
	memoryPerConnection   = method{unit: "bytes per connection", measure: measureMemory, fresh: true}
)

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// A meter reads a running total of the subject's.
type meter func() (float64, error)

// rise is how much the total grows during the work, for each unit that the work reports.
func (m meter) rise(work func() (units float64, err error)) (float64, error) {
	before, beforeErr := m()
	units, workErr := work()
	after, afterErr := m()
	return (after - before) / units, cmp.Or(workErr, beforeErr, afterErr)
}

func (m meter) perUnit(l load, d time.Duration) (float64, error) {
	if err := l.warmUp(d); err != nil {
		return 0, err
	}
	return m.rise(func() (float64, error) { return l.run(d) })
}

func (r *rig) cpu() meter { return r.processes.cpuMicroseconds }

func measureMessages(r *rig, c *crowd, d time.Duration) (float64, error) {
	if err := c.join(r.Clients, r.Size); err != nil {
		return 0, err
	}
	return r.cpu().perUnit(c.exchanges(), d)
}

// measureBulk counts a megabyte each time that it crosses the subject: on its way up, and on its way back.
func measureBulk(r *rig, c *crowd, d time.Duration) (float64, error) {
	perMessage, err := measureMessages(r, c, d)
	return perMessage * mb / float64(2*r.Size), err
}

func measureVisits(r *rig, _ *crowd, d time.Duration) (float64, error) {
	visits := r.visits()
	for r.dialled.Load() < int64(r.Sources) { // so that the subject has seen them all
		if _, err := visits.run(d); err != nil {
			return 0, err
		}
	}
	return r.cpu().perUnit(visits, d)
}

func measureRest(r *rig, c *crowd, d time.Duration) (float64, error) {
	if err := c.join(r.Clients, r.Size); err != nil {
		return 0, err
	}
	d = max(d, time.Second)
	time.Sleep(d / 2)
	return r.cpu().rise(func() (float64, error) {
		time.Sleep(d)
		return d.Seconds(), nil
	})
}

// measureTail times small round trips while four more clients keep a megabyte each in flight.
func measureTail(r *rig, c *crowd, d time.Duration) (float64, error) {
	if err := cmp.Or(c.join(r.Clients, r.Size), c.join(4, mb)); err != nil {
		return 0, err
	}
	mixed := c.exchanges()
	if err := mixed.warmUp(d); err != nil {
		return 0, err
	}
	times := make([][]time.Duration, mixed.workers)
	mixed.work = func(i int) error {
		start := time.Now()
		err := c.clients[i].exchange()
		times[i] = append(times[i], time.Since(start))
		return err
	}
	_, err := mixed.run(d)
	small := slices.Concat(times[:r.Clients]...)
	slices.Sort(small)
	return percentile(small, 99), err
}

// growth finds what more connections add to a process that already holds some. Those stay open, or the new ones would
// move into the memory that they left.
func (r *rig) growth(join func(n int) error) (float64, error) {
	joinAndSettle := func(n int) (float64, error) {
		err := join(n)
		time.Sleep(100 * time.Millisecond)
		return float64(n), err
	}
	warm := r.Clients / 10
	if _, err := joinAndSettle(warm); err != nil {
		return 0, err
	}
	return meter(r.processes.residentBytes).rise(func() (float64, error) { return joinAndSettle(r.Clients - warm) })
}

func measureMemory(r *rig, c *crowd, _ time.Duration) (float64, error) {
	grown, err := r.growth(func(n int) error { return c.join(n, r.Size) })
	if err != nil {
		return 0, err
	}
	// A connection that the subject had dropped would have cost it nothing.
	for _, client := range c.clients {
		client.size = min(client.size, 64)
	}
	_, err = c.exchanges().run(0)
	return grown, err
}

func measureAllocations(r *rig, c *crowd, d time.Duration) (float64, error) {
	if err := c.join(r.Clients, r.Size); err != nil {
		return 0, err
	}
	return r.allocationsPerUnit(c.exchanges(), d)
}

func (r *rig) allocationsPerUnit(exchanges load, d time.Duration) (float64, error) {
	allocations := meter(r.allocations)
	if err := exchanges.warmUp(d); err != nil {
		return 0, err
	}
	// Reading the count allocates too. Two readings in a row tell how much, once a first has set things up.
	nothing := func() (float64, error) { return 1, nil }
	_, firstErr := allocations()
	reading, readingErr := allocations.rise(nothing)
	var messages float64
	total, err := allocations.rise(func() (_ float64, err error) {
		messages, err = exchanges.run(max(d, time.Second))
		return 1, err
	})
	return max(0, total-reading) / messages, cmp.Or(firstErr, readingErr, err)
}

func (r *rig) allocations() (float64, error) {
	var vars struct{ Memstats struct{ Mallocs float64 } }
	body, err := r.askAdmin("/debug/vars")
	if err = cmp.Or(err, json.Unmarshal(body, &vars)); err == nil && vars.Memstats.Mallocs == 0 {
		err = errors.New("/debug/vars has no count of allocations")
	}
	return vars.Memstats.Mallocs, err
}

func (r *rig) askAdmin(path string) ([]byte, error) {
	client := http.Client{Timeout: patience}
	response, err := client.Get("http://" + r.Admin + path)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("admin endpoint: %s: %s", path, response.Status)
	}
	return io.ReadAll(response.Body)
}
