package explain

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/caddy-ioloop/ioloop/internal/quicwire"
	"github.com/caddy-ioloop/ioloop/internal/tlswire"
)

// quicHello returns the datagrams with which a real QUIC client begins.
func quicHello(config *tls.Config) ([][]byte, error) {
	if len(config.NextProtos) == 0 {
		config.NextProtos = []string{"h3"} // QUIC needs one
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	socket := &recorder{ended: ctx.Done(), end: cancel}
	_, err := quic.Dial(ctx, socket, new(net.UDPAddr), config, nil)

	socket.mutex.Lock()
	defer socket.mutex.Unlock()
	if !socket.whole {
		return nil, fmt.Errorf("cannot make a QUIC hello: %w", err)
	}
	return socket.datagrams, nil
}

// A recorder stands for a UDP socket. It keeps what is sent until that is a whole hello, and receives nothing.
type recorder struct {
	ended <-chan struct{}
	end   func()

	mutex     sync.Mutex
	hello     quicwire.HelloReader
	datagrams [][]byte
	whole     bool
}

func (r *recorder) WriteTo(datagram []byte, _ net.Addr) (int, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if !r.whole {
		r.datagrams = append(r.datagrams, bytes.Clone(datagram))
		r.whole = r.hello.Add(datagram) == tlswire.Whole
	}
	if r.whole {
		r.end()
	}
	return len(datagram), nil
}

func (r *recorder) ReadFrom([]byte) (int, net.Addr, error) {
	<-r.ended
	return 0, nil, os.ErrClosed
}

func (r *recorder) Close() error { return nil }

// SetReadDeadline is how quic-go stops its reader after a dial that failed.
func (r *recorder) SetReadDeadline(time.Time) error {
	r.end()
	return nil
}

func (*recorder) LocalAddr() net.Addr              { return new(net.UDPAddr) }
func (*recorder) SetDeadline(time.Time) error      { return nil }
func (*recorder) SetWriteDeadline(time.Time) error { return nil }
