package tracing

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
	"github.com/caddy-ioloop/ioloop/layer4/trace"
)

const (
	// queuedLines is how far a watcher may fall behind before it loses lines.
	queuedLines = 8192
	// heldLines is how many a client keeps until it is known whether a watcher wants it.
	heldLines = 256
)

// A Hub has the watchers of a process. Loops use it with no lock.
type Hub struct {
	mutex    sync.Mutex                 // for a change of watchers
	watchers atomic.Pointer[[]*Watcher] // nil if there is none
}

// Of returns the hub of a process.
func Of(r *root.Root) *Hub { return root.Get(r, func(*root.Root) *Hub { return new(Hub) }) }

// A Filter chooses clients. Its zero value chooses all.
type Filter struct {
	Clients    netaddr.Ranges
	Server     string // a name or an address
	ServerName string
}

// A Server is where a client has arrived.
type Server struct {
	Name   string
	Listen []string
}

func (f *Filter) hasServer(s Server) bool {
	return f.Server == "" || f.Server == s.Name || slices.Contains(s.Listen, f.Server)
}

func (f *Filter) hasAddress(ip netip.Addr) bool { return f.Clients.Empty() || f.Clients.Contains(ip) }

func (f *Filter) has(c *layer4.Client) bool {
	return f.hasAddress(c.RemoteAddr().Addr()) && (f.ServerName == "" || strings.EqualFold(f.ServerName, c.ServerName()))
}

// A Watcher gets the lines of the clients that arrive while it watches. No loop ever waits for it.
type Watcher struct {
	filter Filter
	lines  atomic.Pointer[chan Line] // nil after Stop, since its clients may stay for long
	lost   atomic.Int64
	left   atomic.Int64 // closes until its limit; with none, it is never 0 again
	done   chan struct{}
}

// Watch adds a watcher, until Stop. With a limit above 0, it is done once that many of its clients have closed.
func (h *Hub) Watch(filter Filter, limit int) *Watcher {
	w := &Watcher{filter: filter, done: make(chan struct{})}
	w.lines.Store(new(make(chan Line, queuedLines)))
	w.left.Store(int64(limit))
	h.change(func(all []*Watcher) []*Watcher { return append(all, w) })
	return w
}

// Stop removes a watcher.
func (h *Hub) Stop(w *Watcher) {
	w.lines.Store(nil)
	h.change(func(all []*Watcher) []*Watcher {
		return slices.DeleteFunc(all, func(other *Watcher) bool { return other == w })
	})
}

func (h *Hub) change(edit func([]*Watcher) []*Watcher) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	all := edit(slices.Clone(h.all()))
	if len(all) == 0 {
		h.watchers.Store(nil)
	} else {
		h.watchers.Store(&all)
	}
}

func (h *Hub) all() []*Watcher {
	if all := h.watchers.Load(); all != nil {
		return *all
	}
	return nil
}

// Watched is all that a new client costs while nobody watches.
func (h *Hub) Watched() bool { return h.watchers.Load() != nil }

// Follow returns the observer of a new client, or nil if no watcher can want it.
// The flag says that a handler may yet replace the client's address.
func (h *Hub) Follow(c *layer4.Client, server Server, mayBeForwarded bool) func(trace.Event) {
	var candidates []*candidate
	for _, w := range h.all() {
		if w.filter.hasServer(server) && (mayBeForwarded || w.filter.hasAddress(c.RemoteAddr().Addr())) {
			candidates = append(candidates, &candidate{watcher: w, client: c})
		}
	}
	if candidates == nil {
		return nil
	}
	return Follow(c, server.Name, func(line Line) {
		for _, candidate := range candidates {
			candidate.add(line)
		}
	})
}

// Refuse tells of a peer that a server has turned away before it became a client. The error may be nil.
func (h *Hub) Refuse(server Server, peer netip.Addr, cause fmt.Stringer, err error) {
	for _, w := range h.all() {
		if w.filter.hasServer(server) && w.filter.hasAddress(peer) && w.filter.ServerName == "" {
			w.send(Line{Event: trace.Event{Kind: trace.Opened, Text: peer.String() + ", server " + server.Name}})
			w.send(Line{Event: trace.Event{Kind: trace.Closed, Text: withError("refused on arrival: "+cause.String(), err)}})
		}
	}
}

// A candidate is a client whose server name or real address, which may come late, decides whether a watcher wants it.
type candidate struct {
	watcher *Watcher
	client  *layer4.Client
	wanted  bool
	held    []Line
	lost    int64 // lines that there was no room to hold
}

func (c *candidate) add(line Line) {
	w := c.watcher
	switch {
	case w.lines.Load() == nil:
		c.held = nil
	case c.wanted:
		w.send(line)
	case w.filter.has(c.client):
		for _, held := range c.held {
			w.send(held)
		}
		w.lost.Add(c.lost)
		c.wanted, c.held = true, nil
		w.send(line)
	case len(c.held) < heldLines:
		c.held = append(c.held, line)
	default:
		c.lost++
	}
}

func (w *Watcher) send(line Line) {
	lines := w.lines.Load()
	if lines == nil {
		return
	}
	select {
	case *lines <- line:
	default:
		w.lost.Add(1)
	}
	if line.Kind == trace.Closed && w.left.Add(-1) == 0 {
		close(w.done)
	}
}

// Lines returns the queue, until Stop. Each client's lines are in order.
func (w *Watcher) Lines() <-chan Line { return *w.lines.Load() }

// TakeLost returns how many lines have been lost since the last call.
func (w *Watcher) TakeLost() int64 { return w.lost.Swap(0) }

// Done is closed at the limit, even if some of the closes were among the lost lines. Lines may still be queued.
func (w *Watcher) Done() <-chan struct{} { return w.done }
