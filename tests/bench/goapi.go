package main

import "github.com/caddy-ioloop/ioloop/eventloop"

// serveEventLoop is what a user of the Go API would write, with no Caddy.
func serveEventLoop(r *rig) error {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		return err
	}
	defer loop.Close()
	accept := func(client *eventloop.Stream) { client.SetReceiver(reversingReceiver{}) }
	if r.Service == proxy {
		accept = func(client *eventloop.Stream) { relayTo(r.Upstream, client) }
	}
	if _, err := eventloop.Listen(loop, "tcp", r.Listen, accept); err != nil {
		return err
	}
	loop.Run()
	return nil
}

type reversingReceiver struct{}

func (reversingReceiver) OnData(s *eventloop.Stream, in []byte) int {
	s.Write(in[:reversePieces(in)])
	return len(in)
}

func (reversingReceiver) OnEOF(s *eventloop.Stream, _ []byte) { s.Close() }

func relayTo(address string, client *eventloop.Stream) {
	eventloop.Dialer{}.Dial(client, "tcp", address).AddDoneCallback(func(upstream *eventloop.Stream, err error) {
		if err != nil {
			client.Abort(eventloop.CauseUpstreamCut, err)
			return
		}
		eventloop.Relay(client, upstream)
	})
}
