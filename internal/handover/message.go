package handover

import (
	"errors"
	"sync"
)

// A handler answers an encoded request, and owns the descriptors.
type handler func(request []byte, descriptors []int) (reply []byte, err error)

// A Message is a kind of request that one process makes of another. Only [Message.TellOld] may be called from a loop.
type Message[Request, Reply any] struct {
	exchange *Exchange
	name     string
}

// Handle says how this process answers a kind of request, and returns the means to make it of others.
// Each call of answer has a goroutine of its own. It owns the descriptors, which are closed on exec.
func Handle[Request, Reply any](x *Exchange, name string, answer func(request Request, descriptors []int) Reply) Message[Request, Reply] {
	x.handlers.Store(name, handler(func(encoded []byte, descriptors []int) ([]byte, error) {
		request, err := decode[Request](encoded)
		if err != nil {
			CloseAll(descriptors)
			return nil, err
		}
		return encode(answer(request, descriptors))
	}))
	return Message[Request, Reply]{x, name}
}

// Ask makes the request of the process at the other end of a link. That one gets copies of the
// descriptors, any number of them. They stay the caller's, who keeps them open until Ask returns.
func (m Message[Request, Reply]) Ask(link *Link, request Request, descriptors ...int) (Reply, error) {
	return m.ask(link, request, descriptors, false)
}

// Await is Ask that waits even for a process that has stopped answering, until it has gone.
func (m Message[Request, Reply]) Await(link *Link, request Request, descriptors ...int) (Reply, error) {
	return m.ask(link, request, descriptors, true)
}

func (m Message[Request, Reply]) ask(link *Link, request Request, descriptors []int, patient bool) (reply Reply, err error) {
	encoded, err := encode(request)
	if err != nil {
		return reply, err
	}
	encoded, err = link.call(m.name, encoded, descriptors, patient)
	if err != nil {
		return reply, err
	}
	return decode[Reply](encoded)
}

// AskNext is Await for an old process, to the one in charge.
func (m Message[Request, Reply]) AskNext(request Request, descriptors ...int) (reply Reply, err error) {
	m.exchange.nextMu.RLock()
	defer m.exchange.nextMu.RUnlock()
	next := m.exchange.next
	if next == nil {
		return reply, errors.New("no other process is in charge")
	}
	return m.Await(next, request, descriptors...)
}

// AskOld makes the request of all old processes at once, and returns the replies by their IDs.
// One that has stopped answering is left out. When it goes on, it gets the first few requests that it has missed.
func (m Message[Request, Reply]) AskOld(request Request) map[int]Reply {
	var (
		asking  sync.WaitGroup
		mutex   sync.Mutex
		replies = map[int]Reply{}
	)
	for pid, link := range m.exchange.Old() {
		asking.Go(func() {
			reply, err := m.Ask(link, request)
			if err != nil {
				return
			}
			mutex.Lock()
			defer mutex.Unlock()
			replies[pid] = reply
		})
	}
	asking.Wait()
	return replies
}

// TellOld is AskOld with no wait. Two such requests may arrive in either order.
func (m Message[Request, Reply]) TellOld(request Request) { go m.AskOld(request) }
