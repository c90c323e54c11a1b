package eventloop

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/tlswire"
)

const maxAnswers = 16 << 10 // some six hundred key updates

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

	answers  int   // bytes written in answer to input since the output was last empty
	notifyAt int64 // where in the output our close_notify begins, once it does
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
	n, unsent := 0, t.stream.out.len()
	for err == nil && tlswire.RecordSize(t.records) > 0 {
		var more int
		more, err = t.conn.Read(into[n:])
		n += more
	}
	if wouldBlock(err) {
		err = nil
	}
	rest, t.records = t.records, nil
	if t.stream.out.len() > unsent {
		err = cmp.Or(err, t.answered(unsent))
	}
	return into[:n], rest, err
}

// answered sends what reading has added to the unsent output: an alert, or the answer to a key update.
// Nothing holds a relayed stream's input back for its own output, so these need a limit.
func (t *tlsLayer) answered(unsent int) error {
	if unsent == 0 {
		t.answers = 0
	}
	if t.answers += t.stream.out.len() - unsent; unsent > 0 && t.answers > maxAnswers {
		return errors.New("tls: the peer asks for key updates and does not read the answers")
	}
	t.stream.flushLater()
	return nil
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
	t.notifyAt = t.stream.bytesOut + int64(t.stream.out.len())
	_ = t.conn.CloseWrite() // it only writes to t, which takes everything
}

// missedOnlyCloseNotify excuses a reset: a peer need not wait for close_notify, and its kernel resets if that is unread.
func (s *Stream) missedOnlyCloseNotify() bool {
	if s.tls == nil || s.tls.notifyAt == 0 {
		return false
	}
	delivered, _ := s.delivery()
	return delivered >= s.tls.notifyAt
}

// Read fails with EAGAIN between records, which tls.Conn survives because it is a temporary net.Error.
func (t *tlsLayer) Read(p []byte) (int, error) {
	for t.recordLeft == 0 {
		switch size := tlswire.RecordSize(t.records); {
		case size == tlswire.HeaderSize && t.handshake == nil: // tls.Conn might wait for its body
			return 0, errors.New("tls: the peer sent what is not a record")
		case size > 0:
			t.recordLeft = size
		case t.handshake == nil:
			return 0, syscall.EAGAIN
		default:
			if err := t.handshake.awaitRecords(); err != nil {
				return 0, err
			}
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
