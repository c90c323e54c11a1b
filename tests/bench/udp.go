package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"time"
)

// maxInFlight keeps the load within a default receive buffer, so that no subject loses a datagram.
const maxInFlight = 128

var (
	cpuPerDatagramTrip = method{unit: "µs per round trip", measure: withSessions(func(r *rig, trips load, d time.Duration) (float64, error) {
		return r.cpu().perUnit(trips, d)
	})}
	// A megabyte counts each time that it crosses the subject, as for TCP.
	cpuPerDatagramMB = method{unit: "µs per MB", measure: withSessions(func(r *rig, trips load, d time.Duration) (float64, error) {
		perTrip, err := r.cpu().perUnit(trips, d)
		return perTrip * mb / float64(2*r.UDP.Burst*r.Size), err
	})}
	allocationsPerDatagramTrip = method{unit: "allocations per round trip", measure: withSessions((*rig).allocationsPerUnit)}

	cpuPerSession    = method{unit: "µs per session", measure: measureQueries}
	memoryPerSession = method{unit: "bytes per session", measure: measureSessionMemory, fresh: true}
)

func (r *rig) listenUDP(address string) (*net.UDPConn, error) {
	socket, err := net.ListenPacket("udp", address)
	if err != nil {
		return nil, err
	}
	r.onClose(func() { _ = socket.Close() })
	return socket.(*net.UDPConn), socket.(*net.UDPConn).SetReadBuffer(4 * mb)
}

// startUDPUpstream runs it in this process, and so on the load's core.
func (r *rig) startUDPUpstream() error {
	if !r.UDP.On {
		return nil
	}
	if r.UDP.Spread {
		return r.startCollectors()
	}
	socket, err := r.listenUDP(net.JoinHostPort(r.Host, "0"))
	if err != nil {
		return err
	}
	if r.UDPUpstream = socket.LocalAddr().String(); r.UDP.HTTP3 {
		return r.serveHTTP3(socket)
	}
	if r.UDP.Offload {
		err = receiveJoined(socket)
	}
	go func() {
		data, control := make([]byte, 64*kb), make([]byte, 64)
		for {
			n, controlSize, _, from, err := socket.ReadMsgUDPAddrPort(data, control)
			if err != nil {
				return
			}
			_, _, _ = socket.WriteMsgUDPAddrPort(data[:n], segmentControl(joinedSize(control[:controlSize])), from)
		}
	}()
	return err
}

// A udpClient is one session with a subject.
type udpClient struct {
	*net.UDPConn
	rig     *rig
	variant int
}

func (r *rig) dialUDP() (*udpClient, error) {
	conn, err := net.Dial("udp", r.Listen)
	if err != nil {
		return nil, err
	}
	c := &udpClient{conn.(*net.UDPConn), r, rand.N(variants)}
	if r.UDP.Offload {
		err = receiveJoined(c.UDPConn)
	}
	return c, cmp.Or(err, c.SetDeadline(time.Now().Add(patience+4**duration)))
}

// exchange sends a burst, and expects each of its datagrams back, whole and in order.
func (c *udpClient) exchange(buffer []byte) (err error) {
	c.variant++
	udp, size := c.rig.UDP, c.rig.Size
	burst := noise(c.variant, max(udp.Burst, 1)*size)
	if udp.Hello {
		if burst, size, err = quicHello(); err != nil {
			return err
		}
	}
	if udp.Offload {
		_, _, err = c.WriteMsgUDP(burst, segmentControl(size), nil)
	}
	for rest := burst; !udp.Offload && len(rest) > 0 && err == nil; rest = rest[size:] {
		_, err = c.Write(rest[:size])
	}
	for control := buffer[len(buffer)-64:]; len(burst) > 0 && err == nil; {
		var n, controlSize int
		if n, controlSize, _, _, err = c.ReadMsgUDPAddrPort(buffer[:len(buffer)-64], control); err != nil {
			return fmt.Errorf("reading the answer: %w", err)
		}
		if cmp.Or(joinedSize(control[:controlSize]), n) != size || !bytes.HasPrefix(burst, buffer[:n]) {
			return wrongAnswer(buffer[:n], burst)
		}
		burst = burst[n:]
	}
	return err
}

// udpWork gives each worker a buffer.
func udpWork(workers int, work func(worker int, buffer []byte) error) load {
	const size = 32 * kb
	buffers := make([]byte, workers*size)
	return load{workers: workers, work: func(i int) error { return work(i, buffers[i*size:][:size]) }}
}

// joinSessions opens n more, each of which makes one exchange. They stay for all the rig's turns: a subject cannot be told to end them.
func (r *rig) joinSessions(n int) error {
	buffer := make([]byte, 32*kb)
	for range n {
		c, err := r.dialUDP()
		if err != nil {
			return err
		}
		r.sessions = append(r.sessions, c)
		r.onClose(func() { _ = c.Close() })
		if err := c.exchange(buffer); err != nil {
			return err
		}
	}
	return nil
}

// withSessions measures round trips. With more sessions than may be in flight, each worker takes its own in turn.
func withSessions(measure func(*rig, load, time.Duration) (float64, error)) func(*rig, *crowd, time.Duration) (float64, error) {
	return func(r *rig, _ *crowd, d time.Duration) (float64, error) {
		err := r.joinSessions(r.Clients - len(r.sessions))
		for _, c := range r.sessions {
			err = cmp.Or(err, c.SetDeadline(time.Now().Add(patience+4*d)))
		}
		if err != nil {
			return 0, err
		}
		workers := min(r.Clients, maxInFlight)
		turns := make([]int, workers)
		return measure(r, udpWork(workers, func(i int, buffer []byte) error {
			if turns[i] += workers; i+turns[i] >= r.Clients {
				turns[i] = 0
			}
			return r.sessions[i+turns[i]].exchange(buffer)
		}), d)
	}
}

func measureQueries(r *rig, _ *crowd, d time.Duration) (float64, error) {
	return r.cpu().perUnit(udpWork(r.Clients, func(_ int, buffer []byte) error {
		c, err := r.dialUDP()
		if err != nil {
			return err
		}
		defer c.Close()
		return c.exchange(buffer)
	}), d)
}

func measureSessionMemory(r *rig, _ *crowd, _ time.Duration) (float64, error) {
	grown, err := r.growth(r.joinSessions)
	// A session that the subject had ended would have cost it nothing. Each has a socket.
	if open, _ := r.processes.descriptors(); err == nil && int(open) < r.Clients {
		err = fmt.Errorf("it has %v descriptors for %d sessions", open, r.Clients)
	}
	return grown, err
}

// runFlood is the background process for Flood. It sends small datagrams, which cost a subject
// most, as fast as it can, and returns the time for each megabyte that reaches the upstream.
func runFlood(r *rig) (float64, error) {
	sink, err := r.listenUDP(r.Source)
	if err = cmp.Or(err, receiveJoined(sink)); err != nil {
		return 0, err
	}
	var received atomic.Int64
	go func() {
		for buffer := make([]byte, 64*kb); ; {
			n, _ := sink.Read(buffer)
			received.Add(int64(n))
		}
	}()
	for range r.Beside.Clients {
		c, err := r.dialUDP()
		if err != nil {
			return 0, err
		}
		go func() {
			for control := segmentControl(64); ; {
				_, _, _ = c.WriteMsgUDP(noise(0, 64*64), control, nil) // what the subject cannot take is lost
				runtime.Gosched()
			}
		}()
	}
	if err := r.await("pass on the flood", func() bool { return received.Load() > 0 }); err != nil {
		return 0, err
	}
	fmt.Println("flowing")
	start, before := time.Now(), received.Load()
	_, err = io.Copy(io.Discard, os.Stdin)
	return microseconds(time.Since(start)) * mb / float64(received.Load()-before), err
}
