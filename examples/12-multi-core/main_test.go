//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestAClientIsServedToItsEndAfterTheInterrupt(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	bound, served := make(chan netip.AddrPort, 1), make(chan error, 1)
	go func() { served <- serve(ctx, "127.0.0.1:0", func(address netip.AddrPort) { bound <- address }) }()

	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(looptest.Receive(t, bound)))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(looptest.Patience))
	fmt.Fprint(conn, "one\r\n")
	first := make([]byte, 4)
	io.ReadFull(conn, first)
	interrupt()
	fmt.Fprint(conn, "two")
	conn.CloseWrite()
	if rest, err := io.ReadAll(conn); err != nil || string(first)+string(rest) != "ONE\nTWO\n" {
		t.Errorf("got %q, then %q, %v", first, rest, err)
	}
	if err := looptest.Receive(t, served); err != nil {
		t.Error(err)
	}
}
