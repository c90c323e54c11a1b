package eventloop

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/buffer"
)

// connBuffer bounds what a netConn holds each way.
const connBuffer = highWater

// NetConn hands the stream over to ordinary goroutines, as a [net.Conn] that also
// has CloseWrite and Flush. Call it on the loop, once, and use the result anywhere but there.
//
// As with a socket, Write returns before the peer has the bytes, and Close delivers
// them. But a Close that interrupts a Write, or follows one that timed out waiting for the peer, is [Stream.Abort].
// If the stream is cut, or its owner ends, calls fail with [net.ErrClosed] and the cause.
func (s *Stream) NetConn() net.Conn {
	c := &netConn{stream: s, local: NetAddr(s.LocalAddr()), remote: NetAddr(s.RemoteAddr())}
	c.changed.L = &c.mutex
	s.SetReceiver(c)
	s.extra().isNetConn = true
	whenEnded(s, func() {
		c.update(func() {
			c.reading.fail(s.closedError())
			c.writing.fail(s.closedError())
		})
	})
	return c
}

type netConn struct {
	stream        *Stream
	local, remote net.Addr
	oneWriter     sync.Mutex // keeps a Write's bytes together

	mutex            sync.Mutex
	changed          sync.Cond
	reading, writing connHalf
	inputStopped     bool // until Read has made room
	sending          bool // the loop is on its way to send, or waits for a Drain
	unfinished       bool // the last Write is waiting for the peer, or gave up on it
	unflushed        bool // the same for the last Flush
	closed           bool
	end              func(*Stream) // Close or CloseWrite, once the program has called it
}

// A connHalf is one direction of a netConn.
type connHalf struct {
	buffer   buffer.Buffer
	err      error
	deadline time.Time
	timer    *time.Timer
}

func (h *connHalf) fail(err error) { h.err = cmp.Or(h.err, err) }

func (c *netConn) update(change func()) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	change()
	c.changed.Broadcast()
}

// wait returns when h has failed or is ready. The caller holds the mutex.
func (c *netConn) wait(h *connHalf, ready func() bool) error {
	for {
		switch {
		case c.closed:
			return net.ErrClosed
		case !h.deadline.IsZero() && time.Until(h.deadline) <= 0:
			return os.ErrDeadlineExceeded
		case ready():
			return nil
		case h.err != nil:
			return h.err
		}
		c.changed.Wait()
	}
}

func (c *netConn) opError(op string, err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // callers compare it with ==
		return err
	}
	return &net.OpError{Op: op, Net: c.local.Network(), Source: c.local, Addr: c.remote, Err: err}
}

func (c *netConn) OnData(s *Stream, in []byte) int {
	c.update(func() {
		c.reading.buffer.Append(in)
		c.inputStopped = c.reading.buffer.Len() >= connBuffer
		if c.inputStopped {
			s.Pause()
		}
	})
	return len(in)
}

func (c *netConn) OnEOF(*Stream, []byte) { c.update(func() { c.reading.fail(io.EOF) }) }

func (c *netConn) Read(p []byte) (int, error) {
	c.stream.loop.checkCallerMayWait()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	in := &c.reading.buffer
	if err := c.wait(&c.reading, func() bool { return in.Len() > 0 || len(p) == 0 }); err != nil {
		return 0, c.opError("read", err)
	}
	n := copy(p, in.Bytes())
	in.Discard(n)
	if c.inputStopped && in.Len() < connBuffer {
		c.inputStopped = false
		c.stream.loop.Post(c.stream.Resume)
	}
	return n, nil
}

func (c *netConn) Write(p []byte) (n int, err error) {
	c.stream.loop.checkCallerMayWait()
	c.oneWriter.Lock()
	defer c.oneWriter.Unlock()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	out := &c.writing.buffer
	for {
		if out.Len() >= connBuffer && !c.closed && c.writing.err == nil {
			c.unfinished = true
		}
		if err := c.wait(&c.writing, func() bool { return c.writing.err == nil && out.Len() < connBuffer }); err != nil {
			return n, c.opError("write", err)
		}
		piece := p[n:min(len(p), n+connBuffer-out.Len())]
		out.Append(piece)
		if !c.sending {
			c.sending = true
			c.stream.loop.Post(c.send)
		}
		n += len(piece)
		if n == len(p) {
			c.unfinished = false
			return n, nil
		}
	}
}

// Flush waits, within the write deadline, until the kernel has all that has been written.
func (c *netConn) Flush() error {
	c.stream.loop.checkCallerMayWait()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.unflushed = true
	err := c.wait(&c.writing, func() bool { return !c.sending })
	c.unflushed = err != nil
	return c.opError("write", err)
}

// takeOutput moves what has been written into the stream, and reports whether there was any. It runs on the loop.
func (c *netConn) takeOutput() bool {
	var out buffer.Buffer
	c.update(func() {
		out, c.writing.buffer = c.writing.buffer, buffer.Buffer{}
		c.sending = out.Len() > 0
	})
	defer out.Release()
	if out.Len() == 0 {
		return false
	}
	c.stream.Write(out.Bytes())
	return true
}

func (c *netConn) send() {
	if c.takeOutput() {
		c.stream.Drain().AddDoneCallback(func(_ struct{}, err error) {
			if err == nil { // or else the stream has ended, and takes no more
				c.send()
			}
		})
	}
}

// CloseWrite ends the output, after what has been written. Reading goes on.
func (c *netConn) CloseWrite() error {
	return c.finish((*Stream).CloseWrite, func() { c.writing.fail(syscall.EPIPE) })
}

func (c *netConn) Close() error {
	return c.finish(c.closeStream, func() {
		c.closed = true
		c.reading.buffer.Release()
		c.setDeadline(&c.reading, time.Time{})
		c.setDeadline(&c.writing, time.Time{})
	})
}

var errUnfinishedWrite = errors.New("the net.Conn was closed in the middle of a write")

// closeStream keeps a cut reply from looking whole, and a peer that has stopped reading from holding its socket for ever.
func (c *netConn) closeStream(s *Stream) {
	c.mutex.Lock()
	unfinished := c.unfinished || c.unflushed && s.full
	c.mutex.Unlock()
	if unfinished {
		s.Abort(CauseHandlerError, errUnfinishedWrite)
	} else {
		s.Close()
	}
}

// finish makes a change that stops writes, and has the loop call end after the last of them.
func (c *netConn) finish(end func(*Stream), change func()) error {
	return c.ifOpen("close", func() {
		change()
		c.end = end
		c.stream.loop.Post(c.endOutput)
	})
}

// endOutput carries out a Close or CloseWrite, if there has been one. It runs on the loop.
func (c *netConn) endOutput() {
	c.mutex.Lock()
	end := c.end
	c.mutex.Unlock()
	if end != nil {
		c.takeOutput()
		end(c.stream)
	}
}

func (c *netConn) ifOpen(op string, change func()) (err error) {
	c.update(func() {
		if c.closed {
			err = c.opError(op, net.ErrClosed)
		} else {
			change()
		}
	})
	return err
}

func (c *netConn) setDeadline(h *connHalf, deadline time.Time) {
	if h.timer != nil {
		h.timer.Stop()
	}
	h.deadline = deadline
	if !deadline.IsZero() {
		h.timer = time.AfterFunc(time.Until(deadline), func() { c.update(func() {}) })
	}
}

func (c *netConn) SetDeadline(t time.Time) error {
	return cmp.Or(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *netConn) SetReadDeadline(t time.Time) error {
	return c.ifOpen("set", func() { c.setDeadline(&c.reading, t) })
}

func (c *netConn) SetWriteDeadline(t time.Time) error {
	return c.ifOpen("set", func() { c.setDeadline(&c.writing, t) })
}

func (c *netConn) LocalAddr() net.Addr  { return c.local }
func (c *netConn) RemoteAddr() net.Addr { return c.remote }
