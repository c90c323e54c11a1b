//go:build linux

package harness

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// Exchange sends a request and expects an answer.
func Exchange(conn net.Conn, request, want string) error {
	if _, err := io.WriteString(conn, request); err != nil {
		return err
	}
	got := make([]byte, len(want))
	if n, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		return errors.Join(fmt.Errorf("got %.200q, want %.200q", got[:n], want), err)
	}
	return nil
}

// Visit connects, with TLS unless config is nil, makes one [Exchange] and closes.
func Visit(address string, config *tls.Config, request, want string) error {
	conn, err := Connect(address, config)
	if err != nil {
		return err
	}
	defer conn.Close()
	return Exchange(conn, request, want)
}

// Transfer sends size random bytes and a FIN while it reads, and checks that exactly the same bytes come back, then
// EOF. The peer is an echo, or another Transfer with the same size and seed. Writes are from 1 B to 1 MiB long.
func Transfer(conn net.Conn, size int, seed uint64) error {
	sent := make(chan error, 1)
	go func() { sent <- SendRandom(conn, size, seed) }()
	if err := ExpectRandom(conn, size, seed); err != nil {
		_ = socket(conn).Close() // The sender may be blocked.
		return errors.Join(err, <-sent)
	}
	return <-sent
}

// SendRandom is the sending half of [Transfer].
func SendRandom(conn net.Conn, size int, seed uint64) error {
	source, lengths := randomBytes(seed), rand.New(rand.NewPCG(seed, 0))
	buffer := make([]byte, min(size, 1<<20))
	for size > 0 {
		piece := buffer[:min(size, 1+lengths.IntN(1<<lengths.IntN(21)))]
		_, _ = source.Read(piece)
		if _, err := conn.Write(piece); err != nil {
			return fmt.Errorf("with %d bytes left to send: %w", size, err)
		}
		size -= len(piece)
	}
	return CloseWrite(conn)
}

// ExpectRandom is the reading half of [Transfer].
func ExpectRandom(conn net.Conn, size int, seed uint64) error {
	source := randomBytes(seed)
	got, want := make([]byte, 64<<10), make([]byte, 64<<10)
	for total := 0; ; {
		n, err := conn.Read(got)
		_, _ = source.Read(want[:n])
		if !bytes.Equal(got[:n], want[:n]) {
			return fmt.Errorf("the %d bytes at offset %d are not those sent", n, total)
		}
		total += n
		if errors.Is(err, io.EOF) && total == size {
			return nil
		}
		if err != nil {
			return fmt.Errorf("after %d of %d bytes: %w", total, size, err)
		}
	}
}

func randomBytes(seed uint64) *rand.ChaCha8 {
	var key [32]byte
	copy(key[:], fmt.Sprint(seed))
	return rand.NewChaCha8(key)
}

// Storm is a crowd of clients that visit a server over and over.
type Storm struct {
	t       testing.TB
	visits  atomic.Int64
	allowed atomic.Int64
	stopped atomic.Bool
	clients sync.WaitGroup
	advance *sync.Cond
}

// stormBurst is how many visits a storm may make ahead of the test. Unbounded, it would use up the ephemeral ports
// whenever the test is slow.
const stormBurst = 200

// StartStorm calls visit again and again on several goroutines. The first error fails the test and ends the storm.
// A storm pauses after a few hundred visits, so call [Storm.Await] before each step that it is to accompany.
func StartStorm(t testing.TB, clients int, visit func() error) *Storm {
	s := &Storm{t: t, advance: sync.NewCond(new(sync.Mutex))}
	s.allowed.Store(stormBurst)
	for range clients {
		s.clients.Go(func() {
			for s.mayVisit() {
				if err := visit(); err != nil {
					t.Errorf("after %d visits: %v", s.visits.Load(), err)
					s.stopped.Store(true)
				}
				s.visits.Add(1)
			}
		})
	}
	t.Cleanup(func() { s.Stop() })
	return s
}

func (s *Storm) mayVisit() bool {
	s.advance.L.Lock()
	defer s.advance.L.Unlock()
	for !s.stopped.Load() && s.visits.Load() >= s.allowed.Load() {
		s.advance.Wait()
	}
	return !s.stopped.Load()
}

func (s *Storm) allow(visits int64) {
	s.advance.L.Lock()
	defer s.advance.L.Unlock()
	s.allowed.Store(visits)
	s.advance.Broadcast()
}

// Await waits for n more visits, and returns with the storm in full swing.
func (s *Storm) Await(n int) {
	s.t.Helper()
	target := s.visits.Load() + int64(n)
	s.allow(target)
	Eventually(s.t, "the storm to go on", func() bool { return s.stopped.Load() || s.visits.Load() >= target })
	if s.stopped.Load() {
		s.t.FailNow()
	}
	s.allow(target + stormBurst)
}

// Stop lets the visits in progress finish, and returns how many there were in all.
func (s *Storm) Stop() int {
	s.stopped.Store(true)
	s.allow(0)
	s.clients.Wait()
	return int(s.visits.Load())
}
