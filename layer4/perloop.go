package layer4

import (
	"context"
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// PerLoop holds one T for each loop, for state that a handler's connections share without locks. Its zero value is ready.
type PerLoop[T any] struct {
	values sync.Map // of *loopValue[T], by loop for Get and by loopAndConfig for For
}

type loopAndConfig struct {
	loop   *eventloop.Loop
	config context.Context
}

type loopValue[T any] struct {
	loop  *eventloop.Loop
	value T

	// For one that For has made:
	holds int // its clients, and its config
	end   func()
}

// Get returns the loop's T, made by create the first time. Call it on that loop. It is for a T that starts
// nothing, or is meant to last as long as the process: whatever the loop owns is never cancelled.
func (p *PerLoop[T]) Get(loop *eventloop.Loop, create func(*eventloop.Loop) T) T {
	if found, ok := p.values.Load(loop); ok {
		return found.(*loopValue[T]).value
	}
	v := &loopValue[T]{loop: loop, value: create(loop)}
	p.values.Store(loop, v)
	return v.value
}

// A connOrSession is a *Conn or a *Session.
type connOrSession interface {
	anyClient
	OnClose(func(eventloop.Cause, error))
}

// For returns the T of the loop and the config of a *Conn or a *Session. The first time it calls create, with
// an owner for timers, dials and coroutines. That owner ends, and the T is forgotten, once
// the config has been replaced and all the clients that asked for this T have closed.
func (p *PerLoop[T]) For(c connOrSession, create func(eventloop.Owner) T) T {
	client := c.client()
	key := loopAndConfig{client.Loop(), context.Background()}
	if holder := client.holder(); holder != nil {
		key.config = holder.config
	}
	found, ok := p.values.Load(key)
	if !ok {
		found = p.start(key, create)
	}
	v := found.(*loopValue[T])
	if own := client.shared(); client.Value(v) != own { // a fork starts with its client's values
		client.SetValue(v, own)
		v.holds++
		// The client's other OnClose callbacks may still use the T.
		c.OnClose(func(eventloop.Cause, error) { eventloop.CallSoon(v.loop, v.release) })
	}
	return v.value
}

func (p *PerLoop[T]) start(key loopAndConfig, create func(eventloop.Owner) T) *loopValue[T] {
	owner := eventloop.NewFuture[struct{}](key.loop)
	v := &loopValue[T]{loop: key.loop, value: create(owner), holds: 1}
	v.end = func() {
		p.values.Delete(key)
		owner.SetResult(struct{}{})
	}
	p.values.Store(key, v)
	context.AfterFunc(key.config, func() { v.loop.Post(v.release) })
	return v
}

func (v *loopValue[T]) release() {
	v.holds--
	if v.holds == 0 {
		v.end()
	}
}

// Each has every loop that has a T call f with it, and does not wait. Any goroutine may call it.
func (p *PerLoop[T]) Each(f func(T)) {
	for _, found := range p.values.Range {
		v := found.(*loopValue[T])
		v.loop.Post(func() { f(v.value) })
	}
}
