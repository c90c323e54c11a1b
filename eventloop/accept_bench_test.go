//go:build linux

package eventloop

import (
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/budget"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// BenchmarkSharedSteps times what a new connection does that loops cannot all do at once. docs/architecture.md adds it up.
func BenchmarkSharedSteps(b *testing.B) {
	b.Run("counter", func(b *testing.B) {
		var shared atomic.Int64
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				shared.Add(1)
			}
		})
	})
	b.Run("budget", func(b *testing.B) {
		descriptors.Measure()
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				if descriptors.Take(perClient, budget.ForClient) {
					descriptors.AddSpares(1)
					descriptors.AddSpares(-1)
					descriptors.Release(1)
					descriptors.Release(1)
				}
			}
		})
	})
	b.Run("descriptor table", func(b *testing.B) {
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				fd, _ := syscall.Dup(0)
				sys.Close(fd)
			}
		})
	})
	b.Run("accept", benchmarkAccept)
}

// benchmarkAccept times the whole call, though the socket is locked for only a part of it.
func benchmarkAccept(b *testing.B) {
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	socket, err := config.Listen(b.Context(), "tcp", "127.0.0.1:0")
	must(err)
	defer socket.Close()
	listener, err := duplicate(socket.(syscall.Conn))
	must(err)
	defer sys.Close(listener)

	var accepting time.Duration
	var clients [acceptShare]net.Conn
	var accepted [acceptShare]int
	for b.Loop() {
		for i := range clients {
			clients[i], err = net.Dial("tcp", socket.Addr().String())
			must(err)
		}
		began := time.Now()
		for i := range accepted {
			accepted[i], _, err = sys.Accept(listener)
			must(err)
			sys.IsReadable(listener)
		}
		accepting += time.Since(began)
		for i, client := range clients {
			sys.ResetOnClose(accepted[i])
			sys.Close(accepted[i])
			must(client.Close())
		}
	}
	b.ReportMetric(float64(accepting)/float64(b.N*acceptShare), "ns/op")
}
