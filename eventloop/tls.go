package eventloop

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/tlswire"
)

// TLS returns the state of the stream's TLS, or nil if no handshake has been completed.
func (s *Stream) TLS() *tls.ConnectionState {
	if s.tls == nil {
		return nil
	}
	state := s.tls.conn.ConnectionState()
	return &state
}

// MissingCloseNotify reports whether a TLS peer ended its output with a bare
// FIN, which anyone on the path could have sent.
func (s *Stream) MissingCloseNotify() bool { return s.tls != nil && s.tls.bareFIN }

// A tlsLayer is the net.Conn beneath a tls.Conn. During the handshake it is that
// goroutine's; afterwards the loop drives it, and it never waits.
//
// It hands over whole records, one at a time. So tls.Conn hides no input from the
// loop, and its own buffer, which never shrinks, stays the size of one record.
type tlsLayer struct {
	conn          *tls.Conn
	stream        *Stream
	handshake     *handshake // nil once it is over
	remote, local netip.AddrPort

	records    []byte // lent to tls.Conn for the time of a call
	recordLeft int    // how much of the first it has yet to read
	partial    buffer // input that has not been decrypted: as a rule, less than a record
	bareFIN    bool
}

func (t *tlsLayer) pending() bool {
	return tlswire.RecordSize(t.partial.bytes()) > 0 || t.stream.sawFIN
}

// read returns the plaintext of the records that have arrived.
func (t *tlsLayer) read() []byte {
	s, l := t.stream, t.stream.loop
	if l.tlsBuffer == nil {
		l.tlsBuffer = make([]byte, readSize)
	}
	kept := copy(l.tlsBuffer, t.partial.bytes())
	caughtUp := kept == t.partial.len()
	var n int
	var fault error
	if s.readable && kept < len(l.tlsBuffer) {
		n, fault = s.readSocket(l.tlsBuffer[kept:])
	}

	plain, rest, err := t.decrypt(l.tlsBuffer[:kept+n], l.readBuffer)
	if caughtUp {
		t.partial.release()
		t.partial.append(rest)
	} else {
		t.partial.discard(kept - len(rest))
	}

	switch {
	case errors.Is(err, io.EOF):
		s.input = ended
	case err != nil:
		t.breakOff(err)
	case fault != nil:
		s.input = brokeOff
	case s.sawFIN && caughtUp && len(rest) > 0:
		t.breakOff(errors.New("tls: the peer closed in the middle of a record"))
	case s.sawFIN && caughtUp:
		s.input, t.bareFIN = ended, true
	}
	return plain
}

// decrypt needs into to be as large as records.
func (t *tlsLayer) decrypt(records, into []byte) (plain, rest []byte, err error) {
	t.records = records
	n := 0
	for err == nil && tlswire.RecordSize(t.records) > 0 {
		var more int
		more, err = t.conn.Read(into[n:])
		n += more
	}
	if wouldBlock(err) {
		err = nil
	}
	rest, t.records = t.records, nil
	if t.stream.hasOutput() {
		t.stream.flushLater() // reading may have answered a key update
	}
	return into[:n], rest, err
}

func (t *tlsLayer) breakOff(err error) {
	t.stream.input = brokeOff
	t.stream.flush() // the alert
	t.stream.breakWith(err)
}

func (t *tlsLayer) write(p []byte) {
	if _, err := t.conn.Write(p); err != nil {
		t.stream.breakWith(err)
	}
}

func (t *tlsLayer) sendCloseNotify() {
	_ = t.conn.CloseWrite() // it only writes to t, which takes everything
}

// Read fails with EAGAIN between records, which tls.Conn survives because it is a temporary net.Error.
func (t *tlsLayer) Read(p []byte) (int, error) {
	for t.recordLeft == 0 {
		if t.recordLeft = tlswire.RecordSize(t.records); t.recordLeft > 0 {
			break
		}
		if t.handshake == nil {
			return 0, syscall.EAGAIN
		}
		if err := t.handshake.awaitRecords(); err != nil {
			return 0, err
		}
	}
	n := copy(p, t.records[:t.recordLeft])
	t.records, t.recordLeft = t.records[n:], t.recordLeft-n
	return n, nil
}

// Write takes everything, because to tls.Conn a failed write is final.
func (t *tlsLayer) Write(p []byte) (int, error) {
	switch {
	case t.handshake != nil:
		t.handshake.output.append(p)
	case t.stream.output == writable && !t.stream.broken():
		t.stream.out.append(p)
	}
	return len(p), nil
}

func (t *tlsLayer) RemoteAddr() net.Addr           { return NetAddr(t.remote) }
func (t *tlsLayer) LocalAddr() net.Addr            { return NetAddr(t.local) }
func (*tlsLayer) Close() error                     { return nil }
func (*tlsLayer) SetDeadline(time.Time) error      { return nil }
func (*tlsLayer) SetReadDeadline(time.Time) error  { return nil }
func (*tlsLayer) SetWriteDeadline(time.Time) error { return nil }
