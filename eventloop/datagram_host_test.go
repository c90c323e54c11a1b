//go:build linux

package eventloop

import (
	"net"
	"testing"
)

// The second socket gets datagrams only for an instant, so one with an address of its own stands in for it.
func TestStoppedSocketKeepsWhatCameToItsSenderUntilItReadsAgain(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	loop, err := New(Options{})
	must(err)
	defer loop.Close()
	accepted := 0
	s, err := ListenDatagrams(loop, "udp", "127.0.0.1:0", func(*Flow) { accepted++ })
	must(err)
	sender, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(err)
	defer sender.Close()
	fd, err := duplicate(sender)
	must(err)
	s.sender = int32(fd)
	for range 2 {
		_, err = sender.WriteTo([]byte("early"), sender.LocalAddr())
		must(err)
	}
	_, err = sender.Read(make([]byte, 10)) // which waits until they have arrived
	must(err)

	s.Host().SetReading(false)
	s.readSender()
	if accepted != 0 {
		t.Fatal("a flow was opened while the socket was another process's to read")
	}
	s.Host().SetReading(true)
	CallSoon(loop, loop.Stop)
	loop.Run()
	if accepted != 1 {
		t.Errorf("%d flows were opened", accepted)
	}
}
