package main

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"
)

// dialers is how many connections are opened at a time: few enough for any accept queue.
const dialers = 16

// together runs n copies of a job, and returns one of their errors.
func together(n int, job func(i int) error) error {
	errs := make([]error, n)
	var jobs sync.WaitGroup
	for i := range n {
		jobs.Go(func() { errs[i] = job(i) })
	}
	jobs.Wait()
	return cmp.Or(errs...)
}

// A load repeats one unit of work on each of its workers.
type load struct {
	workers int
	work    func(worker int) error
	limit   int64 // the most units in one run, or 0
}

// run starts work until the time is up, lets all of it finish, and returns how many units were done.
func (l load) run(d time.Duration) (float64, error) {
	var done atomic.Int64
	end := time.Now().Add(d)
	err := together(l.workers, func(worker int) error {
		for {
			if err := l.work(worker); err != nil {
				return err
			}
			if n := done.Add(1); time.Now().After(end) || l.limit > 0 && n >= l.limit {
				return nil
			}
		}
	})
	return float64(done.Load()), err
}

// warmUp lets buffers, pools and TCP windows reach their steady size before a run of length d.
func (l load) warmUp(d time.Duration) error {
	l.limit /= 4
	_, err := l.run(d / 4)
	return err
}

// A crowd is the connections that stay open for one turn.
type crowd struct {
	rig     *rig
	clients []*client
	further []float64 // where a method leaves the figures for workload.further
}

// join opens n more connections, each of which makes one exchange of the given size.
func (c *crowd) join(n, size int) error {
	joined := make([]*client, n)
	err := together(dialers, func(first int) (err error) {
		for i := first; i < n && err == nil; i += dialers {
			if joined[i], err = c.rig.dial(size); err == nil {
				err = joined[i].exchange()
			}
		}
		return err
	})
	c.clients = append(c.clients, joined...)
	return err
}

// leave waits for the subject to close its side too, so that the next one has the core and the descriptors to itself.
func (c *crowd) leave() error {
	for _, client := range c.clients {
		if client != nil {
			client.abort()
		}
	}
	return c.rig.await("close its upstream connections", func() bool { return c.rig.echoing.Load() == 0 })
}

// exchanges has every client of the crowd ask again as soon as it has its answer.
func (c *crowd) exchanges() load {
	return load{workers: len(c.clients), work: func(i int) error { return c.clients[i].exchange() }}
}

// visits connect, make one exchange and close. Each leaves ports in TIME_WAIT, and connect slows down once half the
// ephemeral range is taken, so a run stops short of that. Every rig has its own destinations, and so its own range, and
// on loopback Linux reuses such a port after a second.
func (r *rig) visits() load {
	return load{workers: r.Clients, limit: 8000, work: func(int) error {
		c, err := r.dial(r.Size)
		if err != nil {
			return err
		}
		defer c.conn.Close()
		return c.exchange()
	}}
}
