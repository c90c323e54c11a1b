package server

import (
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/sockfd"
)

const (
	// RoutingTime is how long a new client may keep an old process's config running. It is above the default matching_timeout.
	RoutingTime = 5 * time.Second
	// replyTime is how long it waits for the reply to a datagram, which may never come.
	replyTime = 2 * time.Second
)

// A HandedSocket describes the listening sockets of one address to the next process.
type HandedSocket struct {
	Path        string
	IP          netip.Addr
	Port        uint
	V4, V6, UDP bool
	Descriptors int // how many
}

// HandOut returns the listening sockets, and their descriptors in the same order. Those are not copies, so
// they are valid only while the config stays. Sockets that the process inherited, the next one inherits too.
func (p *Process) HandOut() (sockets []HandedSocket, descriptors []int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for e, s := range p.sockets {
		if e.isInherited() {
			continue
		}
		some, err := s.descriptors()
		if err != nil {
			return nil, nil, err
		}
		sockets = append(sockets, HandedSocket{Path: e.path, IP: e.ip, Port: e.port, V4: e.v4, V6: e.v6, UDP: e.udp, Descriptors: len(some)})
		descriptors = append(descriptors, some...)
	}
	return sockets, descriptors, nil
}

func (s *socket) descriptors() (descriptors []int, err error) {
	if !s.endpoint.udp {
		fd, err := sockfd.Of(s.source)
		return []int{fd}, err
	}
	for _, d := range s.datagrams {
		fd, err := d.descriptor()
		if err != nil {
			return nil, err
		}
		descriptors = append(descriptors, fd)
	}
	return descriptors, nil
}

// Adopt takes what the old process's HandOut gave, for the first config. It returns the descriptors that follow those.
func (p *Process) Adopt(sockets []HandedSocket, descriptors []int) (rest []int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.handed = map[endpoint][]*os.File{}
	for _, s := range sockets {
		e := endpoint{path: s.Path, ip: s.IP, port: s.Port, v4: s.V4, v6: s.V6, udp: s.UDP}
		for _, fd := range descriptors[:s.Descriptors] {
			p.handed[e] = append(p.handed[e], os.NewFile(uintptr(fd), "socket"))
		}
		descriptors = descriptors[s.Descriptors:]
	}
	return descriptors
}

// StopAccepting closes this process's copies of the TCP and Unix sockets.
func (p *Process) StopAccepting() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for e, s := range p.sockets {
		if e.udp {
			continue
		}
		s.close()
		delete(p.sockets, e)
		for _, config := range p.started {
			delete(config.sockets, s)
		}
	}
}

// NeedsConfig reports whether some client is new and on its way to a handler or a site, or waits for a datagram.
func (p *Process) NeedsConfig() bool {
	var needed atomic.Bool
	p.eachWorker(func(w *Worker) {
		w.eachConn(func(c client) {
			if needsConfig(c) {
				needed.Store(true)
			}
		})
	})
	return needed.Load()
}

func needsConfig(c client) bool {
	if s := c.known().Session(); s != nil && s.Host().Owed() > 0 && s.IdleFor() < replyTime {
		return true
	}
	return !c.known().Routed() && !c.Closed() && clock.Now()-c.kept().began < RoutingTime
}

// CountOpen also reports whether any upstream stream is still delivering what a departed client sent.
func (p *Process) CountOpen() (clients int, delivering bool) {
	var open, closing atomic.Int64
	p.eachWorker(func(w *Worker) {
		w.Do(func() {
			open.Add(int64(w.open))
			if w.open == 0 { // this looks at every stream
				closing.Add(int64(w.loop.Host().ClosingStreams()))
			}
		})
	})
	return int(open.Load()), closing.Load() > 0
}
