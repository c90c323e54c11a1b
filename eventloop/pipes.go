package eventloop

import (
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/budget"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

const (
	// maxPipes keeps the process under the 64 MiB of pipes that Linux allows a user by default.
	maxPipes = 48
	// pipeRest is how long spare pipes are kept, and how long the kernel is left alone after it refused one.
	pipeRest = time.Second
)

var openPipes atomic.Int32

type pipe struct {
	r, w int
	held int // bytes in it
}

// A pipePool lends a loop's pipes to streams, which hold one only while bytes are in it.
type pipePool struct {
	spare   []*pipe
	retryAt time.Duration
	sweep   *Timer
}

// get returns an empty pipe, or nil if there is none to be had.
func (pool *pipePool) get(l *Loop) *pipe {
	if last := len(pool.spare) - 1; last >= 0 {
		p := pool.spare[last]
		pool.spare = pool.spare[:last]
		return p
	}
	if l.clock < pool.retryAt || openPipes.Load() >= maxPipes || !descriptors.Take(2, budget.Optional) {
		return nil
	}
	r, w, err := sys.OpenPipe()
	if err != nil {
		descriptors.Release(2)
		pool.retryAt = l.clock + pipeRest
		return nil
	}
	openPipes.Add(1)
	return &pipe{r: r, w: w}
}

func (pool *pipePool) put(l *Loop, p *pipe) {
	if p.held > 0 {
		p.close() // its bytes must never reach another stream
		return
	}
	pool.spare = append(pool.spare, p)
	if pool.sweep == nil {
		pool.sweep = CallLater(&l.internal, pipeRest, pool.closeSpares)
	}
}

func (pool *pipePool) closeSpares() {
	for _, p := range pool.spare {
		p.close()
	}
	pool.spare, pool.sweep = nil, nil
}

func (p *pipe) close() {
	sys.Close(p.r)
	sys.Close(p.w)
	openPipes.Add(-1)
	descriptors.Release(2)
}
