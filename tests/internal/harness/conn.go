//go:build linux

package harness

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Conn is a client's or an upstream's end of a connection. No Read or Write waits longer than [Patience].
type Conn struct {
	net.Conn // a *tls.Conn, *net.TCPConn or *net.UnixConn

	t testing.TB
}

// Dial connects to host:port or unix//path.
func Dial(t testing.TB, address string) *Conn {
	t.Helper()
	return DialTLS(t, address, nil)
}

// DialTLS is [Dial], followed by a handshake unless config is nil.
func DialTLS(t testing.TB, address string, config *tls.Config) *Conn {
	t.Helper()
	conn, err := Connect(address, config)
	Must(t, err)
	return Wrap(t, conn)
}

// Connect is [DialTLS] for a connection that may fail. It has a deadline of [Patience], and the caller closes it.
func Connect(address string, config *tls.Config) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	dial := new(net.Dialer).DialContext
	if config != nil {
		dial = (&tls.Dialer{Config: config}).DialContext
	}
	network, address := splitNetwork(address)
	conn, err := dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(Patience))
	return conn, nil
}

// ExpectRefused waits until nothing listens at an address.
func ExpectRefused(t testing.TB, address string) {
	t.Helper()
	Eventually(t, address+" to refuse connections", func() bool {
		conn, err := Connect(address, nil)
		if err == nil {
			_ = conn.Close()
		}
		return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT)
	})
}

// Wrap gives any connection the methods of a [Conn], and closes it when the test ends.
func Wrap(t testing.TB, conn net.Conn) *Conn {
	t.Cleanup(func() { _ = socket(conn).Close() })
	return &Conn{Conn: conn, t: t}
}

// SendApart returns once the peer of a Unix socket has read text, so that what follows arrives on its own.
func (c *Conn) SendApart(text string) {
	c.t.Helper()
	c.Send(text)
	raw, err := c.Conn.(*net.UnixConn).SyscallConn()
	Must(c.t, err)
	Eventually(c.t, "the piece to be read", func() (read bool) {
		_ = raw.Control(func(fd uintptr) {
			queued, err := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
			read = err == nil && queued == 0
		})
		return read
	})
}

// StartTLS shakes hands on a connection that is already open, and returns the encrypted one.
func (c *Conn) StartTLS(config *tls.Config) *Conn {
	c.t.Helper()
	_ = c.SetDeadline(time.Now().Add(Patience))
	secure := tls.Client(c.Conn, config)
	Must(c.t, secure.Handshake())
	return Wrap(c.t, secure)
}

// TLS returns the state of a TLS connection.
func (c *Conn) TLS() tls.ConnectionState {
	return c.Conn.(*tls.Conn).ConnectionState()
}

func (c *Conn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(Patience))
	return c.Conn.Read(p)
}

func (c *Conn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(Patience))
	return c.Conn.Write(p)
}

// Send writes text in one call.
func (c *Conn) Send(text string) {
	c.t.Helper()
	_, err := io.WriteString(c, text)
	Must(c.t, err)
}

// Dribble sends text a byte at a time, with pauses so that the bytes are likely to arrive apart.
func (c *Conn) Dribble(text string) {
	c.t.Helper()
	for i := range len(text) {
		c.Send(text[i : i+1])
		time.Sleep(time.Millisecond)
	}
}

// Flood writes pattern over and over until the peer has taken nothing for half a second, and returns the bytes
// written. It fails the test if the peer takes limit bytes. A TLS connection can only be read afterwards.
func (c *Conn) Flood(pattern string, limit int) (sent int) {
	c.t.Helper()
	var block []byte
	for len(block) < 64<<10 {
		block = append(block, pattern...)
	}
	for sent < limit {
		_ = c.SetWriteDeadline(time.Now().Add(500 * time.Millisecond))
		n, err := c.Conn.Write(block)
		sent += n
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return sent
		}
		Must(c.t, err)
	}
	c.t.Fatalf("the peer took %d bytes and did not push back", sent)
	return sent
}

// Receive reads exactly n bytes.
func (c *Conn) Receive(n int) string {
	c.t.Helper()
	got := make([]byte, n)
	if n, err := io.ReadFull(c, got); err != nil {
		c.t.Fatalf("got %d of %d bytes, %.200q, then: %v", n, len(got), got[:n], err)
	}
	return string(got)
}

// ReceiveLine reads up to and including the next newline, and no further.
func (c *Conn) ReceiveLine() string {
	c.t.Helper()
	var line []byte
	for len(line) == 0 || line[len(line)-1] != '\n' {
		line = append(line, c.Receive(1)...)
	}
	return string(line)
}

// ReceiveAll reads up to a clean EOF.
func (c *Conn) ReceiveAll() string {
	c.t.Helper()
	got, err := io.ReadAll(c)
	if err != nil {
		c.t.Fatalf("got %d bytes, %.200q, then: %v; want EOF", len(got), got, err)
	}
	return string(got)
}

// Expect reads as many bytes as want has, and compares them.
func (c *Conn) Expect(want string) {
	c.t.Helper()
	if got := c.Receive(len(want)); got != want {
		c.t.Fatalf("got %.200q, want %.200q", got, want)
	}
}

// ExpectEOF expects a clean end, with no byte before it.
func (c *Conn) ExpectEOF() {
	c.t.Helper()
	if got := c.ReceiveAll(); got != "" {
		c.t.Fatalf("got %.200q, want EOF", got)
	}
}

// ExpectReset expects a reset, and returns the bytes before it. A Unix socket cannot show one, so there EOF will do.
func (c *Conn) ExpectReset() string {
	c.t.Helper()
	got, err := io.ReadAll(c)
	_, isUnix := socket(c).(*net.UnixConn)
	if !errors.Is(err, syscall.ECONNRESET) && (err != nil || !isUnix) {
		c.t.Fatalf("got %.200q, then error %v; want a reset", got, err)
	}
	return string(got)
}

// ExpectClosed expects an end of any kind, with no byte before it.
func (c *Conn) ExpectClosed() {
	c.t.Helper()
	if got, err := io.ReadAll(c); len(got) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("got %.200q, then error %v; want the connection closed", got, err)
	}
}

// ExpectSilence expects the connection to stay open for a while, with nothing to read.
func (c *Conn) ExpectSilence(duration time.Duration) {
	c.t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(duration))
	got := make([]byte, 200)
	if n, err := c.Conn.Read(got); !errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("got %q and error %v, want silence", got[:n], err)
	}
}

// HalfClose ends the sending direction.
func (c *Conn) HalfClose() {
	c.t.Helper()
	Must(c.t, CloseWrite(c))
}

// Reset closes the connection with a reset, and with no close_notify.
func (c *Conn) Reset() {
	c.t.Helper()
	Must(c.t, Reset(c))
}

// CloseWrite sends a FIN, after a close_notify if the connection is TLS.
func CloseWrite(conn net.Conn) error {
	if wrapped, ok := conn.(*Conn); ok {
		conn = wrapped.Conn
	}
	if secure, ok := conn.(*tls.Conn); ok {
		if err := secure.CloseWrite(); err != nil {
			return err
		}
	}
	err := socket(conn).(interface{ CloseWrite() error }).CloseWrite()
	if errors.Is(err, syscall.ENOTCONN) { // The peer was quick to act on the close_notify.
		return nil
	}
	return err
}

// Reset closes a connection with a reset, and with no close_notify.
func Reset(conn net.Conn) error {
	if tcp, ok := socket(conn).(*net.TCPConn); ok {
		if err := tcp.SetLinger(0); err != nil {
			return err
		}
	}
	return socket(conn).Close()
}

func socket(conn net.Conn) net.Conn {
	switch conn := conn.(type) {
	case *Conn:
		return socket(conn.Conn)
	case *tls.Conn:
		return socket(conn.NetConn())
	}
	return conn
}
