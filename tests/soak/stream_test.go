package soak_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// A soakEnding is how a client ends its stream.
type soakEnding string

const (
	halfCloseAtOnce soakEnding = "half-close after sending"
	halfCloseLast   soakEnding = "half-close after the reply"
	closeMidway     soakEnding = "close midway"
	resetMidway     soakEnding = "reset midway"
)

func (e soakEnding) abandons() bool { return e == closeMidway || e == resetMidway }

// No fault excuses these, nor a wait that outlasts the client's patience.
var (
	errTurnedAway    = errors.New("a new client was refused or reset")
	errWrongBytes    = errors.New("wrong bytes")
	errCutLooksWhole = errors.New("a cut stream ended cleanly")
)

var soakHeaders = []string{
	"", "", "", "",
	"PROXY TCP4 192.0.2.1 192.0.2.2 1000 2000\r\n",
	"\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c\xc0\x00\x02\x01\xc0\x00\x02\x02\x03\xe8\x07\xd0",
}

// A soakStream is one connection, every byte of whose reply is known beforehand.
type soakStream struct {
	service  *soakService
	door     soakDoor
	header   string // of the PROXY protocol
	postgres bool
	tls      *tls.Config
	ending   soakEnding

	request, reply    []byte
	sending, reading  soakPace
	leaveAt           int
	hesitation, stall time.Duration // before the hello, and before reading the reply

	conn     net.Conn
	opened   bool
	upstream string
	checked  int
}

func (r *soakRig) newStream(random *rand.Rand, service *soakService) *soakStream {
	s := &soakStream{
		service: service, door: pickOne(random, r.doors), header: pickOne(random, soakHeaders),
		ending:  pickOne(random, []soakEnding{halfCloseAtOnce, halfCloseAtOnce, halfCloseLast, halfCloseLast, closeMidway, resetMidway}),
		sending: newSoakPace(random), reading: newSoakPace(random),
	}
	switch {
	case service == soakSite:
		s.door = pickOne(random, r.doors[2:])
		s.sending.pauses = 0 // A reload waits only a second for a site's request, and then Caddy closes the connection.
	case service == soakSilent, service == soakHesitant:
		s.header, s.hesitation = harness.ProxyHeaderFrom(soakQuietClient), time.Duration(random.Int64N(int64(2*soakSilence)))
		if random.IntN(2) == 0 {
			s.door, s.header = r.quietDoor, ""
		}
	case random.IntN(3) == 0:
		s.tls, s.postgres = r.ca.Client("localhost"), random.IntN(4) == 0
		s.tls.MaxVersion = pickOne(random, []uint16{tls.VersionTLS12, tls.VersionTLS13})
	}
	s.request, s.reply = service.script(random)
	s.leaveAt = random.IntN(len(s.reply) + 1)
	return s
}

// newStalledStream asks for more than the kernel's buffers hold, and then reads nothing for some seconds.
func (r *soakRig) newStalledStream(random *rand.Rand) *soakStream {
	s := r.newStream(random, pickOne(random, bulkyServices))
	s.request, s.reply = nil, nil
	s.ending = pickOne(random, []soakEnding{halfCloseAtOnce, halfCloseAtOnce, halfCloseLast, s.ending})
	for len(s.reply) < 8<<20 {
		request, reply := s.service.script(random)
		s.request, s.reply = append(s.request, request...), append(s.reply, reply...)
	}
	s.stall = 2*time.Second + time.Duration(random.Int64N(int64(3*time.Second)))
	return s
}

func (s *soakStream) String() string {
	return fmt.Sprintf("%q at %+v (PROXY header of %d bytes, TLS %v, postgres %v, stall %v, %s), opened %v, upstream %q, %d of %d bytes of reply",
		s.service.name, s.door, len(s.header), s.tls != nil, s.postgres, s.stall, s.ending, s.opened, s.upstream, s.checked, len(s.reply))
}

// excuses returns the faults that could have caused an error, given how far the stream had come.
func (s *soakStream) excuses(err error) []soakFault {
	for _, inexcusable := range []error{errTurnedAway, errWrongBytes, errCutLooksWhole, os.ErrDeadlineExceeded} {
		if errors.Is(err, inexcusable) {
			return nil
		}
	}
	faults := slices.Clone(s.service.always)
	if s.opened {
		return append(faults, faultDeath(s.upstream))
	}
	return append(faults, s.service.opening...)
}

func (s *soakStream) run() (err error) {
	socket, err := harness.Connect(s.door.addr, nil)
	if err != nil {
		return errors.Join(errTurnedAway, err)
	}
	defer socket.Close()
	s.conn = &harness.Conn{Conn: socket} // for its patience, which also overrides the 5s that TLS gives a close_notify
	if err := s.open(); err != nil || s.service == soakSite {
		return err
	}

	sent := make(chan error, 1)
	go func() { sent <- s.send() }()
	time.Sleep(s.stall)
	if s.ending.abandons() {
		err = s.expect(s.reply[:s.leaveAt])
		if s.ending == resetMidway {
			harness.Reset(socket)
		}
		socket.Close()
		<-sent
		return err
	}
	if err := s.expectWholeReply(); err != nil {
		socket.Close() // the sender may be blocked
		return errors.Join(err, <-sent)
	}
	return <-sent
}

// unwrap does all that comes before the hello, and so involves no service that a fault could have taken away.
func (s *soakStream) unwrap() error {
	preamble := s.header
	if s.postgres {
		preamble += firstbytes.PostgresSSL
	}
	if err := s.write([]byte(preamble)); err != nil {
		return err
	}
	if s.postgres {
		if err := s.expect([]byte("S")); err != nil {
			return err
		}
	}
	if s.tls == nil {
		return nil
	}
	secure := tls.Client(s.conn, s.tls)
	s.conn = secure
	return secure.Handshake()
}

func (s *soakStream) open() error {
	if err := s.unwrap(); err != nil {
		return errors.Join(errTurnedAway, err)
	}
	time.Sleep(s.hesitation)
	if err := s.write([]byte(s.service.hello())); err != nil {
		return err
	}
	err := s.expectWelcome()
	// With no welcome, nothing shows yet that the connection was accepted.
	s.opened, s.checked = err == nil && s.service.welcome != "", 0
	return err
}

func (s *soakStream) expectWelcome() error {
	if s.service.welcome != "?" {
		return s.expect([]byte(s.service.welcome))
	}
	name := make([]byte, 1)
	if _, err := io.ReadFull(s.conn, name); err != nil {
		return err
	}
	if s.upstream = string(name); !strings.Contains(s.service.handlers, "<"+s.upstream+">") {
		return fmt.Errorf("%w: %q is none of the route's upstreams", errWrongBytes, name)
	}
	return nil
}

func (s *soakStream) send() error {
	if err := s.write(s.request); err != nil || s.ending != halfCloseAtOnce || s.service.end == endsFirst {
		return err
	}
	return harness.CloseWrite(s.conn)
}

func (s *soakStream) write(data []byte) error {
	for len(data) > 0 {
		n := s.sending.next(len(data))
		if _, err := s.conn.Write(data[:n]); err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

func (s *soakStream) expectWholeReply() error {
	cut := s.service.end == endsCut
	err := s.expect(s.reply)
	if err == nil && s.ending == halfCloseLast && s.service.end != endsFirst {
		if err := harness.CloseWrite(s.conn); err != nil {
			return err
		}
	}
	if err == nil {
		var extra [1]byte
		if _, err = io.ReadFull(s.conn, extra[:]); err == nil {
			return fmt.Errorf("%w: %q after the end", errWrongBytes, extra)
		}
		if !cut && errors.Is(err, io.EOF) {
			return nil
		}
	}
	switch {
	case !cut, errors.Is(err, errWrongBytes), errors.Is(err, os.ErrDeadlineExceeded):
		return err
	case errors.Is(err, io.EOF) && !s.door.unix: // a Unix socket cannot show a cut
		return errCutLooksWhole
	}
	return nil
}

func (s *soakStream) expect(want []byte) error {
	buffer := make([]byte, min(len(want), 128<<10))
	for len(want) > 0 {
		got := buffer[:s.reading.next(min(len(want), len(buffer)))]
		n, err := s.conn.Read(got)
		if got = got[:n]; !bytes.HasPrefix(want, got) {
			return s.explainMismatch(got, want)
		}
		s.checked, want = s.checked+n, want[n:]
		if err != nil && len(want) > 0 {
			return err
		}
	}
	return nil
}

// explainMismatch tells wrong bytes from the frame by which fetch reports a failure.
func (s *soakStream) explainMismatch(got, want []byte) error {
	const failure = "502 12\nbad upstream\n"
	for got[0] == want[0] {
		got, want, s.checked = got[1:], want[1:], s.checked+1
	}
	found, _ := io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(got), s.conn), int64(len(failure))))
	if string(found) == failure && want[0] == '2' { // of "200", which a client that leaves early may not await in full
		return errors.New("fetch answered 502")
	}
	return fmt.Errorf("%w: got %q, want %.20q", errWrongBytes, found, want)
}

// A soakPace cuts one direction of a stream into pieces, with a few pauses between them.
type soakPace struct {
	random *rand.Rand
	pauses int
}

func newSoakPace(random *rand.Rand) soakPace {
	return soakPace{rand.New(rand.NewPCG(random.Uint64(), 0)), random.IntN(6)}
}

func (p *soakPace) next(most int) int {
	if p.pauses > 0 && p.random.IntN(4) == 0 {
		p.pauses--
		time.Sleep(time.Duration(anySize(p.random, 10)) * time.Millisecond)
	}
	return min(most, anySize(p.random, 20))
}
