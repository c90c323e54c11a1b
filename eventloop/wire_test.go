//go:build linux

package eventloop_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// A tap lies under the test's TLS. It can change how bytes are sent, and it sees the FIN.
type tap struct {
	net.Conn
	write  func([]byte) (int, error)
	sawFIN bool
}

func (c *tap) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.sawFIN = c.sawFIN || errors.Is(err, io.EOF)
	return n, err
}

func (c *tap) Write(p []byte) (int, error) {
	if c.write != nil {
		return c.write(p)
	}
	return c.Conn.Write(p)
}

func (w *wire) do(f func(*eventloop.Stream)) {
	w.t.Helper()
	looptest.Do(w.t, w.loop, func() { f(w.stream) })
}

func (w *wire) until(what string, condition func(*eventloop.Stream) bool) {
	w.t.Helper()
	looptest.Eventually(w.t, what, func() bool {
		return looptest.Get(w.t, w.loop, func() bool { return condition(w.stream) })
	})
}

func (w *wire) echo() *wire {
	w.do(func(s *eventloop.Stream) { s.SetReceiver(echoing) })
	return w
}

// collect gives the stream a Receiver that keeps all input.
func (w *wire) collect() *collector {
	c := &collector{ended: make(chan struct{})}
	w.do(func(s *eventloop.Stream) { s.SetReceiver(c) })
	return c
}

func (w *wire) send(data []byte) {
	w.t.Helper()
	_, err := w.peer.Write(data)
	succeed(w.t, err)
}

// sendAndEnd works in the background. The test fails if it does.
func (w *wire) sendAndEnd(data []byte) { w.sendInPieces(data, []int{len(data)}) }

// sendInPieces is sendAndEnd with writes of the given sizes. It returns the part of data that it sends.
func (w *wire) sendInPieces(data []byte, sizes []int) []byte {
	var pieces [][]byte
	total := 0
	for _, size := range sizes {
		pieces, total = append(pieces, data[total:total+size]), total+size
	}
	sent := inBackground(func() error {
		for _, piece := range pieces {
			if _, err := w.peer.Write(piece); err != nil {
				return err
			}
		}
		return w.endOutput()
	})
	w.t.Cleanup(func() {
		if !w.t.Failed() {
			succeed(w.t, looptest.Receive(w.t, sent))
		}
	})
	return data[:total]
}

// keepSending sends until the connection ends.
func (w *wire) keepSending() {
	go func() {
		for err := error(nil); err == nil; {
			_, err = w.peer.Write(noise()[:1<<20])
		}
	}()
}

func (w *wire) endOutput() error {
	if conn, ok := w.peer.(*tls.Conn); ok {
		if err := conn.CloseWrite(); err != nil {
			return err
		}
	}
	if err := w.socket.CloseWrite(); !errors.Is(err, syscall.ENOTCONN) { // close_notify may have been enough
		return err
	}
	return nil
}

// reset cuts a TCP connection, once the other end has received all that was sent.
func (w *wire) reset() {
	w.t.Helper()
	looptest.Eventually(w.t, "the output has been received", w.received)
	w.resetNow()
}

// received reports whether all that was sent has been acknowledged or, on a Unix socket, read.
func (w *wire) received() (all bool) {
	w.t.Helper()
	w.control(func(fd int) error {
		queued, err := unix.IoctlGetInt(fd, unix.SIOCOUTQ)
		all = queued == 0
		return err
	})
	return all
}

func (w *wire) resetNow() {
	w.t.Helper()
	w.control(func(fd int) error {
		return unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	})
	succeed(w.t, w.socket.Close())
}

func (w *wire) control(f func(fd int) error) {
	w.t.Helper()
	raw, err := w.socket.SyscallConn()
	succeed(w.t, err)
	succeed(w.t, raw.Control(func(fd uintptr) { err = f(int(fd)) }))
	succeed(w.t, err)
}

func (w *wire) expect(want []byte) {
	w.t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(w.peer, got); err != nil {
		w.t.Fatalf("after %d of %d bytes: %v", n, len(want), err)
	}
	sameBytes(w.t, got, want)
}

func (w *wire) roundTrip() {
	w.t.Helper()
	w.send([]byte("ping"))
	w.expect([]byte("ping"))
}

// expectEnd wants an orderly end: a FIN, after close_notify if there is TLS.
func (w *wire) expectEnd() {
	w.t.Helper()
	w.expectError(w.peer, io.EOF)
	if w.over.secure && w.tap.sawFIN {
		w.t.Fatal("the FIN came without close_notify")
	}
	w.expectError(w.socket, io.EOF)
}

// expectCut wants a reset, which a Unix socket need not show.
func (w *wire) expectCut() {
	w.t.Helper()
	if w.over.network == "unix" {
		w.expectError(w.peer, io.EOF, syscall.ECONNRESET)
	} else {
		w.expectError(w.peer, syscall.ECONNRESET)
	}
}

func (w *wire) expectError(from io.Reader, wanted ...error) {
	w.t.Helper()
	n, err := from.Read(make([]byte, 1))
	for _, want := range wanted {
		if n == 0 && errors.Is(err, want) {
			return
		}
	}
	w.t.Fatalf("read %d bytes and the error %v, want %v", n, err, wanted)
}

func (w *wire) expectCause(want eventloop.Cause) {
	w.t.Helper()
	if got := looptest.Receive(w.t, w.closed); got != want {
		_, err := w.stream.Cause()
		w.t.Fatalf("closed with %v (%v), want %v", got, err, want)
	}
}

func succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sameBytes(t testing.TB, got, want []byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Fatalf("got %d bytes, want %d; they differ from byte %d on", len(got), len(want), at)
}

func inBackground(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}
