//go:build linux

package eventloop_test

import (
	"crypto/tls"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// pastTheGrace waits for longer than a stream whose peer has gone is given.
func pastTheGrace(t *testing.T, loop *eventloop.Loop) {
	passed := make(chan struct{})
	loop.Post(func() { eventloop.CallLater(loop, eventloop.CutGrace+200*time.Millisecond, func() { close(passed) }) })
	looptest.Receive(t, passed)
}

func TestTheInputOfAPeerThatLeftWaitsForItsRelayHoweverItEnded(t *testing.T) {
	t.Parallel()
	loop := looptest.Start(t)
	var left, cut []*wire
	for _, over := range []transport{overTCP, overTLS, overFilters} {
		l, c := over.accepted(t, loop), over.accepted(t, loop)
		l.send([]byte("message"))
		succeed(t, l.peer.Close())
		l.drawReset()
		c.send([]byte("message"))
		c.reset()
		left, cut = append(left, l), append(cut, c)
	}
	pastTheGrace(t, loop)
	for i, w := range append(left, cut...) {
		upstream := overTCP.dialled(t, loop)
		w.do(func(s *eventloop.Stream) { eventloop.Relay(s, upstream.stream) })
		upstream.expect([]byte("message"))
		if i < len(left) {
			upstream.expectEnd()
		} else {
			upstream.expectCut()
		}
	}
}

func TestTheBytesBeforeAResetWaitForAReaderThatShowsNoProgressForSeconds(t *testing.T) {
	t.Parallel()
	loop := looptest.Start(t)
	var clients []*wire
	for _, over := range []transport{overTCP, overTLS} {
		client, upstream := relayOn(t, loop, over, overTCP)
		upstream.send(noise()[:400<<10])
		upstream.reset()
		clients = append(clients, client)
	}
	pastTheGrace(t, loop)
	time.Sleep(time.Second) // a closing stream looks at its reader only now and then
	for _, client := range clients {
		client.expect(noise()[:400<<10])
		client.expectCut()
	}
}

func TestARelayEndsWhenAUnixPeerHasClosedThoughTheOtherSideIgnoresEOF(t *testing.T) {
	t.Parallel()
	loop := looptest.Start(t)
	client, itsUpstream := relayOn(t, loop, overUnix, overTCP)
	itsClient, upstream := relayOn(t, loop, overTLS, overUnix)
	halfClosed, answering := relayOn(t, loop, overUnix, overTCP)
	halfClosed.sendAndEnd(nil)
	answering.expectEnd()
	for gone, other := range map[*wire]*wire{client: itsUpstream, upstream: itsClient} {
		gone.send([]byte("last"))
		succeed(t, gone.socket.Close())
		other.expect([]byte("last"))
		other.expectEnd()
	}
	for _, w := range []*wire{client, itsUpstream, itsClient, upstream} {
		w.expectCause(eventloop.CauseDone)
	}
	answering.send([]byte("late"))
	halfClosed.expect([]byte("late"))
}

func TestARelayEndsWhenItsPairsClientHasClosed(t *testing.T) {
	t.Parallel()
	upstream := overTCP.dialled(t, looptest.Start(t))
	upstream.do(func(s *eventloop.Stream) {
		client, server := eventloop.Pair(s.Loop())
		eventloop.Relay(server, s)
		client.Close()
	})
	upstream.expectEnd()
	upstream.expectCause(eventloop.CauseDone)
}

func (w *wire) expectUrgent(want byte) {
	w.t.Helper()
	got := make([]byte, 1)
	looptest.Eventually(w.t, "the urgent byte has come", func() (came bool) {
		w.control(func(fd int) error {
			n, _, _ := unix.Recvfrom(fd, got, unix.MSG_OOB)
			came = n == 1
			return nil
		})
		return came
	})
	sameBytes(w.t, got, []byte{want})
}

func TestARelayPassesAnUrgentByteOnAsUrgent(t *testing.T) {
	for _, size := range []int{2, 32 << 10, 2 << 20} {
		client, upstream := relayed(t, overTCP, overTCP, false)
		for from, to := range map[*wire]*wire{client: upstream, upstream: client} {
			sent := inBackground(func() error { _, err := from.peer.Write(noise()[:size]); return err })
			to.expect(noise()[:size-1])
			succeed(t, looptest.Receive(t, sent))
			from.sendUrgent('!')
			from.send([]byte("cd"))
			to.expectUrgent('!')
			to.expect(append(noise()[size-1:size:size], "cd"...))
		}
	}
}

func TestAnUrgentByteThatAMatcherHasSeenIsStillUrgent(t *testing.T) {
	loop := looptest.Start(t)
	client, upstream := overTCP.accepted(t, loop), overTCP.dialled(t, loop)
	client.do(func(s *eventloop.Stream) {
		s.SetReceiver(onData(func(s *eventloop.Stream, in []byte) int {
			if len(in) == len("ab!cd") {
				upstream.stream.WriteString("header ")
				eventloop.Relay(s, upstream.stream)
			}
			return 0
		}))
	})
	client.send([]byte("ab"))
	client.sendUrgent('!')
	client.send([]byte("cd"))
	upstream.expectUrgent('!')
	upstream.expect([]byte("header abcd"))
}

func TestInputBehindAMessageWithADescriptorIsRead(t *testing.T) {
	loop := looptest.Start(t)
	for _, w := range []*wire{overUnix.accepted(t, loop), overUnix.dialled(t, loop), overUnix.adopted(t, loop)} {
		w.echo()
		release := hold(t, loop)
		for _, text := range []string{"one", "two"} {
			w.control(func(fd int) error {
				return unix.Sendmsg(fd, []byte(text), unix.UnixRights(int(os.Stdin.Fd())), nil, 0)
			})
		}
		w.send([]byte("three"))
		release()
		w.expect([]byte("onetwothree"))
	}
}

func TestTheCauseSaysThatAnUpstreamsTLSEndedWithABareFIN(t *testing.T) {
	for _, upstreamFirst := range []bool{false, true} {
		client, upstream := relayed(t, overTCP, overTLS, false)
		if !upstreamFirst {
			client.sendAndEnd(nil)
			upstream.expectEnd()
		}
		succeed(t, upstream.socket.CloseWrite())
		client.expectEnd()
		succeed(t, client.socket.Close())
		client.expectCause(eventloop.CauseDone)
		if _, err := client.stream.Cause(); err == nil || !strings.Contains(err.Error(), "without close_notify") {
			t.Errorf("the detail is %v", err)
		}
	}
}

// passedThrough relays a TLS connection between the test's two ends, and a reply of the given size through it.
func passedThrough(t *testing.T, version uint16, size int) (client, upstream *wire) {
	client, upstream = relayed(t, overTCP, overTCP, false)
	config := localhostTLS()
	config.MaxVersion = version
	client.peer, upstream.peer = tls.Client(client.socket, config), tls.Server(upstream.socket, looptest.ServerTLS())
	sent := inBackground(func() error { _, err := upstream.peer.Write(noise()[:size]); return err })
	client.expect(noise()[:size])
	succeed(t, looptest.Receive(t, sent))
	return client, upstream
}

func TestAResetAfterTLSRecordsOfAnySizeIsPassedOnAsAReset(t *testing.T) {
	for size := 1; size <= 4; size++ { // MQTT's ping has two bytes, which makes its record the size of an alert
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			client, upstream := passedThrough(t, version, 10)
			client.send(noise()[:size])
			upstream.expect(noise()[:size])
			upstream.send(noise()[:size])
			client.expect(noise()[:size])
			upstream.reset()
			client.expectCut()
			upstream.expectCause(eventloop.CauseReset)
			client.expectCause(eventloop.CauseUpstreamCut)
		}
	}
}

func TestTLSThatPassesThroughIsDoneThoughAnEndDoesNotWaitForCloseNotify(t *testing.T) {
	for _, size := range []int{10, 2 << 20} {
		for _, upstreamFirst := range []bool{false, true} {
			first, second := passedThrough(t, tls.VersionTLS13, size)
			if upstreamFirst {
				first, second = second, first
			}
			succeed(t, first.peer.Close())
			second.expectError(second.peer, io.EOF)
			second.expectError(second.socket, io.EOF)
			succeed(t, second.peer.(*tls.Conn).CloseWrite())
			first.expectCause(eventloop.CauseDone)
			second.expectCause(eventloop.CauseDone)
		}
	}
}

func TestAResetAfterThePeersFINIsPassedOnAndShowsInTheDetail(t *testing.T) {
	client, upstream := relayed(t, overTCP, overTCP, false)
	succeed(t, client.socket.Close())
	upstream.expectEnd()
	upstream.send([]byte("lost"))
	client.expectCause(eventloop.CauseDone)
	upstream.expectCause(eventloop.CauseDone)
	for _, w := range []*wire{client, upstream} {
		if _, err := w.stream.Cause(); err == nil || !strings.Contains(err.Error(), "without reading") {
			t.Errorf("the detail is %v", err)
		}
	}
	looptest.Eventually(t, "the sender has been reset", func() bool {
		var state uint8
		upstream.control(func(fd int) error {
			info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
			state = info.State
			return err
		})
		return state == unix.BPF_TCP_CLOSE
	})
}

func TestAStalledReaderCostsLittleMemory(t *testing.T) {
	for _, from := range []transport{overTCP, overTLS} {
		client, upstream := relayed(t, overTLS, from, false)
		echo := from.accepted(t, client.loop).echo()
		upstream.keepSending()
		echo.keepSending()
		for _, w := range []*wire{client, echo} {
			w.until("its output is congested", (*eventloop.Stream).Congested)
		}
		expectRest(t, client.loop)
		for _, w := range []*wire{client, upstream, echo} {
			w.expectHeldAtMost(64 << 10)
		}
	}
}
