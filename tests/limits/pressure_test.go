package limits_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestAtTheDescriptorLimitEveryClientIsServedAndSoAreTheSites(t *testing.T) {
	t.Parallel()
	const limit, clients = 257, 400
	for name, routes := range map[string]string{
		"at once":         "proxy %s",
		"after a matcher": "@a regexp ^hello 5\nroute @a {\nproxy %s\n}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upstream, address, site := harness.Listen(t, harness.Echo), harness.FreeAddr(t), harness.FreeAddr(t)
			caddy := harness.Start(t, harness.Appf("%s {\nmatching_timeout 1m\n%s\n}", address, fmt.Sprintf(routes, upstream.Addr))+
				fmt.Sprintf("http://%s {\nbind 127.0.0.1\nrespond site\n}\n", site))
			caddy.LimitDescriptors(limit)

			var waiting []*harness.Conn
			for range clients {
				waiting = append(waiting, harness.Dial(t, address))
			}
			caddy.WaitLog("too many open files")
			for _, client := range waiting {
				client.Send("hello")
			}
			caddy.ExpectIdle()
			harness.Must(t, harness.Visit(site, nil, "GET / HTTP/1.0\r\nHost: "+site+"\r\n\r\n", "HTTP/1.0 200"))
			caddy.Get("/config/")
			if served := upstream.Accepted(); served < limit/3 {
				t.Errorf("only %d clients are served at once", served)
			}

			for _, client := range waiting {
				client.Expect("hello")
				client.Close()
			}
		})
	}
}

func TestASharedPortKeepsServingItsSiteWhileOurServersWaitForDescriptors(t *testing.T) {
	t.Parallel()
	address, site := harness.FreeAddr(t), harness.FreeAddr(t)
	caddy := harness.Start(t, harness.WithGlobalOptions(
		"servers {\nlistener_wrappers {\nioloop {\n@ssh ssh\nroute @ssh {\necho\n}\n}\n}\n}",
		harness.Appf("%s {\nproxy %s\n}", address, harness.Listen(t, harness.Echo).Addr)+
			fmt.Sprintf("http://%s {\nbind 127.0.0.1\nrespond site\n}\n", site)))
	caddy.LimitDescriptors(257)
	for range 300 {
		harness.Dial(t, address)
	}
	caddy.WaitLog("too many open files")
	caddy.ExpectIdle()
	harness.Must(t, harness.Visit(site, nil, "GET / HTTP/1.0\r\nHost: "+site+"\r\n\r\n", "HTTP/1.0 200"))
}

func TestNoClientTimesOutBecauseTheProcessWasStopped(t *testing.T) {
	t.Parallel()
	const clients, timeout = 1500, 3 * time.Second
	address := harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("loops 1\n%s {\nmatching_timeout %v\n@a regexp ^a 1\nroute @a {\necho\n}\n}", address, timeout))
	var all []*harness.Conn
	began := time.Now()
	for range clients {
		all = append(all, harness.Dial(t, address))
	}
	caddy.WaitMetric(clients, "connections_total")

	caddy.Signal(syscall.SIGSTOP)
	var inTime []*harness.Conn // all, unless the machine is overloaded
	for _, client := range all {
		if client.Send("a"); time.Since(began) < timeout {
			inTime = append(inTime, client)
		}
	}
	time.Sleep(timeout)
	caddy.Signal(syscall.SIGCONT)
	for _, client := range inTime {
		client.Expect("a")
	}
}

func TestClientsOfAUnixUpstreamWithAFullBacklogWaitInOrderAndAtNoCost(t *testing.T) {
	t.Parallel()
	const clients = 1000
	upstream, address := harness.UnixAddr(t), harness.FreeAddr(t)
	ln, err := net.Listen("unix", strings.TrimPrefix(upstream, "unix/"))
	harness.Must(t, err)
	defer ln.Close()
	raw, err := ln.(syscall.Conn).SyscallConn()
	harness.Must(t, err)
	harness.Must(t, errors.Join(raw.Control(func(fd uintptr) { err = syscall.Listen(int(fd), 1) }), err))
	caddy := harness.Start(t, harness.Appf("loops 1\n%s {\nproxy %s {\ndial_timeout 5m\n}\n}", address, upstream))

	for i := range clients {
		harness.Dial(t, address).Send(fmt.Sprintf("%4d", i))
	}
	caddy.WaitMetric(clients, "connections_open")
	caddy.ExpectIdle()
	for i := range clients {
		conn, err := ln.Accept()
		harness.Must(t, err)
		harness.Wrap(t, conn).Expect(fmt.Sprintf("%4d", i))
	}
}

func TestIdleConnectionsCostTheSameWithManyLoops(t *testing.T) {
	t.Parallel()
	const clients = 4000
	cost := func(loops int) int {
		address := harness.FreeAddr(t)
		caddy := harness.Start(t, harness.Appf("loops %d\n%s {\nreverse_echo\n}", loops, address))
		before := caddy.Heap()
		for range clients {
			client := harness.Dial(t, address)
			defer client.Close()
			harness.Must(t, harness.Exchange(client, "ab", "ba"))
		}
		return (caddy.Heap() - before) / clients
	}
	if one, many := cost(1), cost(64); many > one+100 {
		t.Errorf("a connection takes %d bytes with one loop, and %d with 64", one, many)
	}
}

func TestTheDrainSleeps(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("loops 64\ngrace_period 1h\n%s {\nreverse_echo\n}", address))
	var clients []*harness.Conn
	const open = 2000
	for range open {
		clients = append(clients, harness.Dial(t, address))
	}
	caddy.WaitMetric(open, "connections_open")

	caddy.Signal(syscall.SIGTERM)
	harness.ExpectRefused(t, address)
	caddy.ExpectIdle()
	// On a busy machine a process can seem idle for want of a processor, so its work is counted too.
	first, second := caddy.MemStats().Mallocs, caddy.MemStats().Mallocs
	time.Sleep(500 * time.Millisecond)
	if made, byAsking := caddy.MemStats().Mallocs-second, second-first; made > byAsking+500 {
		t.Errorf("it made %d allocations while it waited, of which %d were to answer", made, byAsking)
	}
	for _, client := range clients {
		harness.Must(t, harness.Exchange(client, "ab", "ba"))
		client.Close()
	}
	caddy.Wait()
}

func TestAClientNeverGetsItsOwnBytesFromADeadUpstream(t *testing.T) {
	harness.InOwnNetwork(t, func() {
		const dead = 1500
		address := harness.UnixAddr(t)
		harness.Start(t, harness.Appf("%s {\nproxy 127.0.0.1:%d\n}", address, dead))
		harness.Must(t, os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", fmt.Appendf(nil, "%d %d", dead, dead), 0))
		client := harness.Dial(t, address)
		_, _ = client.Write([]byte("mine")) // it may have been cut already
		client.ExpectClosed()
	})
}
