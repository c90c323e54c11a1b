// A UDP server that keeps a count for each peer, and two clients of it.
package main

import (
	"fmt"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

func main() {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()
	if _, err := eventloop.RunSync(loop, clients); err != nil {
		panic(err)
	}
}

// A counter is one peer's state. It goes with its flow, which by default ends after two idle minutes.
type counter struct{ seen int }

func (c *counter) OnDatagram(f *eventloop.Flow, datagram []byte) {
	c.seen++
	f.Send(fmt.Appendf(nil, "%s is your datagram %d", datagram, c.seen))
}

func clients(co *eventloop.Coroutine) (any, error) {
	server, err := eventloop.ListenDatagrams(co, "udp", "127.0.0.1:0", func(f *eventloop.Flow) {
		f.SetReceiver(new(counter))
	})
	if err != nil {
		return nil, err
	}
	for _, words := range [][]string{{"red", "green"}, {"blue"}} {
		f, err := eventloop.Dialer{}.ConnectFlow(co, server.Addr())
		if err != nil {
			return nil, err
		}
		for _, word := range words {
			f.Send([]byte(word))
			// A datagram may be lost, so never wait for one without a limit.
			answer, err := eventloop.WithTimeout(co, 10*time.Second, f.Receive(co)).Await(co)
			if err != nil {
				return nil, err
			}
			fmt.Printf("%s\n", answer)
		}
	}
	return nil, nil // the coroutine owns the socket and the flows, so all are closed
}
