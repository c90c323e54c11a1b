package eventloop

import (
	"container/list"
	"context"
	"errors"
	"runtime"
	"sync"
)

// An Executor runs functions that block or compute, off the loop and a bounded
// number at a time. Loops may share one. It holds no goroutine while it is idle,
// and needs no closing.
type Executor struct {
	mutex   sync.Mutex
	free    int
	waiting list.List // of func(), oldest first
}

// defaultExecutor has room for jobs that wait as well as for those that compute.
var defaultExecutor = NewExecutor(max(32, runtime.GOMAXPROCS(0)))

var errJobExited = errors.New("the job called runtime.Goexit")

// NewExecutor returns an Executor that runs up to workers jobs at once, at least one.
func NewExecutor(workers int) *Executor {
	if workers < 1 {
		panic("an Executor needs at least one worker")
	}
	return &Executor{free: workers}
}

// RunInExecutor runs job on another goroutine, and returns a Future that gets
// its outcome on the loop. A nil executor is the process's default one.
//
// The job must touch nothing that belongs to the loop. Its context ends when the
// Future is cancelled or owner ends; if it was still queued then, it never runs.
func RunInExecutor[T any](owner Owner, executor *Executor, job func(context.Context) (T, error)) *Future[T] {
	f := NewFuture[T](owner)
	if f.Done() {
		return f
	}
	if executor == nil {
		executor = defaultExecutor
	}
	ctx, cancel := context.WithCancel(context.Background())
	place := executor.submit(func() { runJob(ctx, f, job) })
	whenEnded(f, func() {
		cancel()
		executor.withdraw(place)
	})
	return f
}

func runJob[T any](ctx context.Context, f *Future[T], job func(context.Context) (T, error)) {
	if ctx.Err() != nil {
		return
	}
	var result T
	err := errJobExited
	defer func() {
		if value := recover(); value != nil {
			panicked := newPanicError(value)
			f.loop.Post(func() { f.loop.options.Report(panicked) })
			err = panicked
		}
		f.PostResult(result, err)
	}()
	result, err = job(ctx)
}

// submit starts job, or returns its place in the queue.
func (e *Executor) submit(job func()) *list.Element {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.free == 0 {
		return e.waiting.PushBack(job)
	}
	e.free--
	go e.work(job)
	return nil
}

func (e *Executor) withdraw(place *list.Element) {
	if place != nil {
		e.mutex.Lock()
		defer e.mutex.Unlock()
		e.waiting.Remove(place) // does nothing if the job has started
	}
}

// work runs one job and hands its worker's place to the next, however the job ends.
func (e *Executor) work(job func()) {
	defer func() {
		e.mutex.Lock()
		defer e.mutex.Unlock()
		if next := e.waiting.Front(); next != nil {
			go e.work(e.waiting.Remove(next).(func()))
		} else {
			e.free++
		}
	}()
	job()
}
