package layer4

import (
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// PerLoop holds one T for each loop, for state that a handler's connections share without locks. Its zero value is ready.
type PerLoop[T any] struct{ values sync.Map }

// Get returns the loop's T, made by create the first time. Call it on that loop.
func (p *PerLoop[T]) Get(loop *eventloop.Loop, create func(*eventloop.Loop) T) T {
	value, ok := p.values.Load(loop)
	if !ok {
		value = create(loop)
		p.values.Store(loop, value)
	}
	return value.(T)
}

// Each has every loop that has a T call f with it, and does not wait. Any goroutine may call it.
func (p *PerLoop[T]) Each(f func(T)) {
	for loop, value := range p.values.Range {
		loop.(*eventloop.Loop).Post(func() { f(value.(T)) })
	}
}
