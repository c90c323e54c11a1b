package eventloop

import (
	"cmp"
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/buffer"
	"github.com/caddy-ioloop/ioloop/internal/tlswire"
)

const (
	defaultHandshakeTimeout = 10 * time.Second
	// maxHandshakes is how many clients' handshakes may hold a goroutine, on one loop.
	maxHandshakes = 10_000
)

// AcceptTLS makes the stream the server's side of a TLS connection, starting
// with the input that its Receiver left. When the Future is done, the stream has
// no Receiver and carries plaintext; write nothing before that. A handshake that
// fails, is cancelled or outlasts timeout (10 s if zero) closes the stream.
//
// The config's callbacks run on another goroutine, so they may block. They get
// the values of ctx, in a context that ends with the handshake.
func (s *Stream) AcceptTLS(ctx context.Context, config *tls.Config, timeout time.Duration) *Future[*Stream] {
	h := s.newHandshake(ctx, timeout)
	h.layer.conn, h.hello = tls.Server(h.layer, config), new(tlswire.HelloScanner)
	s.SetReceiver(h)
	return &h.Future
}

// ConnectTLS makes the stream the client's side of a TLS connection. What was written before it
// is sent in the clear. See [Stream.AcceptTLS] for the Future and the timeout.
func (s *Stream) ConnectTLS(ctx context.Context, config *tls.Config, timeout time.Duration) *Future[*Stream] {
	h := s.newHandshake(ctx, timeout)
	h.layer.conn = tls.Client(h.layer, config)
	s.SetReceiver(nil)
	if !h.Done() {
		h.loop.handshakes.steps.add(h)
	}
	return &h.Future
}

// A handshake runs on a goroutine, because crypto/tls cannot resume one. The
// goroutine and the loop take turns: each touches the layer only while the other waits.
type handshake struct {
	Future[*Stream]
	stream *Stream
	layer  *tlsLayer
	ctx    context.Context
	cancel context.CancelFunc

	hello   *tlswire.HelloScanner // until a server has the whole ClientHello
	place   *list.Element
	lent    buffer.Buffer // a copy of the stream's input, which is consumed as the goroutine reads this
	arrived chan struct{} // nil until there is a goroutine, and closed when the handshake is done
}

// handshakeList holds the servers' running handshakes, oldest first.
type handshakeList struct {
	list.List
	limit int
	steps handshakeQueue // of clients too
}

func (s *Stream) newHandshake(ctx context.Context, timeout time.Duration) *handshake {
	h := &handshake{stream: s}
	h.layer = &tlsLayer{handshake: h, remote: s.RemoteAddr(), local: s.LocalAddr()}
	h.ctx, h.cancel = context.WithCancel(context.WithoutCancel(ctx))
	// The stream is the owner, but a failure of its socket should be the Future's error.
	h.attach(s)
	h.link.dependent = h
	h.AddDoneCallback(h.cleanUp)

	timeout = cmp.Or(timeout, defaultHandshakeTimeout)
	CallLater(h, timeout, func() {
		h.reset(CauseHandshakeTimeout, handshakeTimeoutError(timeout))
	})
	if s.tls() != nil {
		h.closeWith(CauseTLSError, errors.New("TLS inside TLS is not supported"))
	}
	return h
}

func (h *handshake) ownerEnded(bool) {
	_, err := h.stream.Cause()
	h.SetError(cmp.Or(err, ErrCanceled))
}

// closeWith closes in order, so that the peer gets the alert.
func (h *handshake) closeWith(cause Cause, err error) {
	h.SetError(err)
	h.stream.CloseWith(cause, err)
}

// reset cuts the stream, since an orderly close might wait for a stalled peer without end.
func (h *handshake) reset(cause Cause, err error) {
	h.SetError(err)
	h.stream.Reset(cause, err)
}

type handshakeTimeoutError time.Duration

func (handshakeTimeoutError) Timeout() bool { return true }
func (handshakeTimeoutError) Unwrap() error { return os.ErrDeadlineExceeded }

func (t handshakeTimeoutError) Error() string {
	return fmt.Sprintf("TLS handshake not finished after %v", time.Duration(t).Round(time.Millisecond))
}

func (h *handshake) cleanUp(_ *Stream, err error) {
	h.cancel()
	if h.arrived != nil {
		close(h.arrived)
	}
	h.leaveList()
	if err != nil {
		h.stream.Abort(CauseTLSError, err)
	}
}

func (h *handshake) leaveList() {
	if h.place != nil {
		h.loop.handshakes.Remove(h.place)
		h.place = nil
	}
}

// OnData passes the turn to the goroutine, if there is a record for it.
func (h *handshake) OnData(s *Stream, in []byte) int {
	if h.Done() || tlswire.RecordSize(in) == 0 {
		return 0
	}
	if h.hello != nil {
		if progress := h.hello.Scan(in[:min(len(in), tlswire.MaxHello)]); progress == tlswire.Partial {
			if len(in) >= tlswire.MaxHello {
				h.closeWith(CauseTooLarge, fmt.Errorf("the ClientHello is over %d bytes", tlswire.MaxHello))
			}
			return 0
		}
	}
	s.SetReceiver(nil)
	h.lent.Append(in)
	h.layer.records = h.lent.Bytes()
	if h.hello != nil {
		h.hello = nil
		s.Pause() // a hello is of no use once its client has gone
		h.joinList()
	}
	h.loop.handshakes.steps.add(h)
	return 0
}

func (h *handshake) joinList() {
	running := &h.loop.handshakes
	if running.Len() >= running.limit {
		oldest := running.Front().Value.(*handshake)
		oldest.leaveList()
		oldest.reset(CauseOverLimit, fmt.Errorf("the oldest of %d unfinished TLS handshakes", running.limit))
	}
	h.place = running.PushBack(h)
}

// startStep lets the goroutine run until it needs more records.
func (h *handshake) startStep() {
	if h.arrived == nil {
		h.arrived = make(chan struct{}, 1)
		go h.shake()
	} else {
		h.arrived <- struct{}{}
	}
}

func (h *handshake) OnEOF(*Stream, []byte) {
	h.closeWith(CauseTLSError, fmt.Errorf("the peer closed during the TLS handshake: %w", io.ErrUnexpectedEOF))
}

// shake runs the handshake, on its own goroutine.
func (h *handshake) shake() {
	h.loop.handshakes.steps.started(h.loop)
	var err error
	defer func() {
		if value := recover(); value != nil {
			err = &PanicError{Value: value, Stack: debug.Stack()}
		}
		h.loop.Post(func() { h.finish(err) })
	}()
	err = h.layer.conn.HandshakeContext(h.ctx)
}

// awaitRecords, on the goroutine, passes the turn to the loop.
func (h *handshake) awaitRecords() error {
	h.loop.Post(func() {
		if !h.Done() {
			h.takeTurn()
			h.stream.SetReceiver(h)
		}
	})
	if _, ok := <-h.arrived; !ok {
		return context.Canceled
	}
	h.loop.handshakes.steps.started(h.loop)
	return nil
}

// takeTurn consumes what the goroutine has read, and sends what it has written.
func (h *handshake) takeTurn() {
	h.stream.in.Discard(h.lent.Len() - len(h.layer.records))
	h.layer.records = nil
	h.lent.Release()
	if h.stream.takesOutput() { // the peer may have said all that it has to say, and left
		h.stream.Write(h.layer.unsent.Bytes())
	}
	h.layer.unsent.Release()
}

func (h *handshake) finish(err error) {
	if h.Done() {
		return
	}
	h.takeTurn()
	if panicked, ok := errors.AsType[*PanicError](err); ok {
		h.loop.options.Report(panicked)
		h.closeWith(CausePanic, err)
		return
	}
	if err != nil {
		h.closeWith(CauseTLSError, err)
		return
	}

	// What came behind the handshake is ciphertext, and what has been written so far is not to be encrypted.
	s, t := h.stream, h.layer
	t.layer, t.handshake = layer{s.transport, s}, nil
	s.transport, t.unsent, s.out = t, s.out, buffer.Buffer{}
	s.unread(&t.unread)
	t.releaseBuffers()
	h.SetResult(s)
}
