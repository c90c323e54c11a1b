package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	largestMessage = 50 * mb
	largestRead    = 256 * kb
	variants       = 1 << 16 // how many different messages there are of each size
)

// randomBytes gives the same bytes in every process.
func randomBytes(n int) []byte {
	source := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source)
	return source
}

var noiseSource = sync.OnceValue(func() []byte { return randomBytes(largestMessage + variants) })

// noise is one variant of a message. They differ so that a stale answer, or another client's, is a wrong one.
func noise(variant, size int) []byte { return noiseSource()[variant%variants:][:size] }

const alphabet = "abcdefghijklmnopqrstuvwxyz"

var letterSource = sync.OnceValue(func() []byte { return bytes.Repeat([]byte(alphabet), largestRead/len(alphabet)) })

// letters is text in which no letter repeats within a piece, so that an answer shows where it was cut.
func letters(variant, size int) []byte { return letterSource()[variant%len(alphabet):][:size] }

// A client is one connection to a subject.
type client struct {
	conn    net.Conn
	socket  *net.TCPConn // beneath conn
	rig     *rig
	size    int
	variant int
	buffer  []byte
}

func (r *rig) dial(size int) (*client, error) {
	dialer := net.Dialer{Timeout: patience, KeepAlive: -1}
	if r.Ethernet {
		dialer.Control = ethernetSegments
	}
	if r.Sources > 0 {
		n := r.dialled.Add(1) % int64(r.Sources)
		dialer.LocalAddr = &net.TCPAddr{IP: net.IPv4(127, byte(2+n>>16), byte(n>>8), byte(n))}
	}
	conn, err := dialer.Dial("tcp", r.Listen)
	if err != nil {
		return nil, err
	}
	c := &client{conn: conn, socket: conn.(*net.TCPConn), rig: r, size: size, variant: rand.N(variants)}
	c.buffer = make([]byte, min(size+512, largestRead))
	if r.TLS {
		c.conn = tls.Client(conn, r.clientTLS)
	}
	// One deadline covers the whole turn, which keeps an exchange cheap for the load.
	return c, conn.SetDeadline(time.Now().Add(patience + 4**duration))
}

// abort leaves no port in TIME_WAIT.
func (c *client) abort() {
	_ = c.socket.SetLinger(0)
	_ = c.socket.Close()
}

// exchange sends one request of the rig's service, and checks the answer.
func (c *client) exchange() error {
	c.variant++
	switch service := c.rig.Service; {
	case service == download:
		return startDownload(c.conn, c.size)
	case service == proxy || c.rig.program.verbatim:
		message := noise(c.variant, c.size)
		return c.ask(message, message)
	case service == route:
		return c.ask(clientHello(), clientHello())
	case service == echo:
		return c.askReversedPieces()
	case service == lines:
		line := append(slices.Clone(letters(c.variant, c.size)), '\n')
		reversed := slices.Clone(line)
		slices.Reverse(reversed[:c.size])
		return c.ask(line, reversed)
	case service == fetch:
		head := fmt.Appendf(nil, "200 %d\n", c.size)
		return c.ask(fmt.Appendln(nil, c.variant), head, noise(c.variant, c.size), []byte("\n"))
	default:
		return c.askSite()
	}
}

// ask sends the request, and expects the parts of the answer one after another.
func (c *client) ask(request []byte, answer ...[]byte) error {
	send := func() error {
		_, err := c.conn.Write(request)
		return err
	}
	if len(request) <= 64*kb {
		if err := send(); err != nil {
			return err
		}
		return expect(c.conn, c.buffer, answer...)
	}
	// The start of the answer must be read before the end of so long a request can be sent.
	sent := make(chan error, 1)
	go func() { sent <- send() }()
	if err := expect(c.conn, c.buffer, answer...); err != nil {
		return err
	}
	return <-sent
}

func expect(source io.Reader, buffer []byte, parts ...[]byte) error {
	var got []byte
	for _, want := range parts {
		for len(want) > 0 {
			if len(got) == 0 {
				n, err := io.ReadAtLeast(source, buffer, 1)
				if err != nil {
					return fmt.Errorf("reading the answer: %w", err)
				}
				got = buffer[:n]
			}
			n := min(len(got), len(want))
			if !bytes.Equal(got[:n], want[:n]) {
				return wrongAnswer(got, want)
			}
			got, want = got[n:], want[n:]
		}
	}
	if len(got) > 0 {
		return wrongAnswer(got, nil)
	}
	return nil
}

var errWrongAnswer = errors.New("wrong answer")

func wrongAnswer(got, want []byte) error {
	return fmt.Errorf("%w: got %.40q, want %.40q", errWrongAnswer, got, want)
}

func (c *client) askReversedPieces() error {
	sent, got := letters(c.variant, c.size), c.buffer[:c.size]
	if _, err := c.conn.Write(sent); err != nil {
		return err
	}
	if _, err := io.ReadFull(c.conn, got); err != nil {
		return fmt.Errorf("reading the answer: %w", err)
	}
	return checkReversedPieces(sent, got)
}

// checkReversedPieces allows short pieces, since the subject cuts wherever a read ends, but not so many that it can
// have skipped the work.
func checkReversedPieces(sent, got []byte) error {
	shortPiecesLeft := 1 + len(sent)/kb
	for len(sent) > 0 {
		size := bytes.IndexByte(sent[:min(pieceSize, len(sent))], got[0]) + 1
		if size < pieceSize {
			shortPiecesLeft--
		}
		slices.Reverse(got[:size])
		if size == 0 || shortPiecesLeft < 0 || !bytes.Equal(got[:size], sent[:size]) {
			return fmt.Errorf("%w: %.20q did not come back reversed", errWrongAnswer, sent)
		}
		sent, got = sent[size:], got[size:]
	}
	return nil
}

func (c *client) askSite() error {
	if _, err := io.WriteString(c.conn, "GET / HTTP/1.1\r\nHost: "+serverName+"\r\n\r\n"); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(c.conn), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return expect(response.Body, c.buffer, []byte("hello from "+serverName))
}
