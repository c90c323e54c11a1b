//go:build linux

package eventloop_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

func TestACoroutineThatReturnsItsPeersSilenceEndsTheFlowAsIdleWithNoReport(t *testing.T) {
	loop, err := eventloop.New(eventloop.Options{Report: func(err error) {
		if _, slow := err.(*eventloop.SlowCallbackError); !slow { //nolint:errorlint // reports are not wrapped
			t.Errorf("reported: %v", err)
		}
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer loop.Close()
	address := netip.MustParseAddrPort("127.0.0.1:1")
	cause, _ := eventloop.RunSync(loop, func(co *eventloop.Coroutine) (eventloop.Cause, error) {
		closed := eventloop.NewFuture[eventloop.Cause](co)
		loop.Host().FlowInMemory(address, address, nil, func(f *eventloop.Flow) {
			f.OnClose(func(cause eventloop.Cause, _ error) { closed.SetResult(cause) })
			eventloop.Go(f, func(co *eventloop.Coroutine) ([]byte, error) {
				return eventloop.WithTimeout(co, time.Millisecond, f.Receive(co)).Await(co)
			})
		})
		return closed.Await(co)
	})
	if cause != eventloop.CauseIdleTimeout {
		t.Errorf("it ended with %v", cause)
	}
}
