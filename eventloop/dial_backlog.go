package eventloop

import (
	"container/list"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// backlogPatience is how long a blocking connect can outlast the dials that it was made for.
const backlogPatience = 250 * time.Millisecond

// No event tells when a Unix listener's full backlog has room, but a blocking connect returns
// then. So one goroutine for each such listener connects for the dials of all loops, in order.
var backlogs = backlogQueues{byPath: map[string]*list.List{}, places: map[*attempt]*list.Element{}}

type backlogQueues struct {
	paths atomic.Int32 // so that the mutex is left alone while no backlog is full

	mutex  sync.Mutex
	byPath map[string]*list.List // of *attempt
	places map[*attempt]*list.Element
}

func (a *attempt) connectUnix() {
	if backlogs.paths.Load() > 0 && backlogs.join(a, false) {
		return
	}
	fd, err := sys.ConnectUnix(a.dial.address, 0)
	if errors.Is(err, syscall.EAGAIN) {
		backlogs.join(a, true)
		return
	}
	a.await(fd, err)
}

// join puts an attempt in its path's queue, if there is one or the backlog is known to be full.
func (q *backlogQueues) join(a *attempt, full bool) bool {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	path := a.dial.address
	if q.byPath[path] == nil {
		if !full {
			return false
		}
		q.byPath[path] = list.New()
		q.paths.Add(1)
		go q.serve(path)
	}
	q.places[a] = q.byPath[path].PushBack(a)
	return true
}

func (q *backlogQueues) leave(a *attempt) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if place := q.places[a]; place != nil {
		q.byPath[a.dial.address].Remove(place)
		delete(q.places, a)
	}
}

func (q *backlogQueues) serve(path string) {
	for !q.removeIfEmpty(path) {
		fd, err := sys.ConnectUnix(path, backlogPatience)
		if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EINTR) {
			continue
		}
		discard := func() {
			if err == nil {
				sys.Close(fd)
			}
		}
		a := q.takeFirst(path)
		if a == nil || !a.dial.loop.Post(func() {
			if a.ended {
				discard()
			} else {
				a.await(fd, err)
			}
		}) {
			discard()
		}
	}
}

func (q *backlogQueues) takeFirst(path string) *attempt {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	queue := q.byPath[path]
	if queue.Len() == 0 {
		return nil
	}
	a := queue.Remove(queue.Front()).(*attempt)
	delete(q.places, a)
	return a
}

func (q *backlogQueues) removeIfEmpty(path string) bool {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.byPath[path].Len() > 0 {
		return false
	}
	delete(q.byPath, path)
	q.paths.Add(-1)
	return true
}
