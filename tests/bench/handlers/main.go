//go:build linux

// Command handlers measures two things that handlers do, each beside its yardstick: a
// coroutine that reads pipelined lines, and many small writes over TLS. The clients are
// a process of their own, so the CPU time is the server's alone.
package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

const (
	command = "SET key:000000012345 xxx\r\n"
	reply   = "+OK\r\n"
	clients = 16
)

var (
	rounds   = flag.Int("rounds", 9, "turns for each subject, of which the median counts")
	duration = flag.Duration("duration", 250*time.Millisecond, "the length of a turn")
	profile  = flag.String("profile", "", "a file for the servers' CPU profile")
)

// A subject is a server. The first of a table is the yardstick for the others.
type subject struct {
	name    string
	address string
	secure  bool
}

func main() {
	flag.Parse()
	if args := flag.Args(); len(args) == 4 {
		fmt.Print(load(args[0], args[1] == "true", must(strconv.Atoi(args[2])), args[3]))
		return
	}
	runtime.GOMAXPROCS(1) // which leaves a core to the clients, and counts the collector against the server
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	group := must(eventloop.NewGroup(1, eventloop.Options{}))
	listen := func(accept func(*eventloop.Stream)) string {
		return must(group.Listen("tcp", "127.0.0.1:0", accept)).String()
	}
	compare("32 lines to a packet", 32, command,
		subject{"a goroutine with bufio", listenWithGoroutines(), false},
		subject{"a coroutine with ReadUntil", listen(readUntil), false},
		subject{"a coroutine with bufio", listen(readWithBufio), false})
	writers := []subject{
		{"plaintext", listen(func(s *eventloop.Stream) { s.SetReceiver(replier{}) }), false},
		{"TLS", listen(replyOverTLS), true},
	}
	compare("1,000 small writes in a turn", 1000, command, writers...)
	compare("The same, with 1 B to decrypt for each", 1000, "\n", writers...)
}

func listenWithGoroutines() string {
	ln := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for {
			go func(conn net.Conn) {
				defer conn.Close()
				in, out := bufio.NewReader(conn), bufio.NewWriter(conn)
				for {
					if _, err := in.ReadSlice('\n'); err != nil {
						return
					}
					_, _ = out.WriteString(reply)
					if in.Buffered() == 0 && out.Flush() != nil {
						return
					}
				}
			}(must(ln.Accept()))
		}
	}()
	return ln.Addr().String()
}

func readUntil(s *eventloop.Stream) {
	eventloop.Go(s, func(co *eventloop.Coroutine) (any, error) {
		for {
			if _, err := s.ReadUntil(co, "\n", 1024).Await(co); err != nil {
				return nil, err
			}
			s.WriteString(reply)
		}
	})
}

func readWithBufio(s *eventloop.Stream) {
	eventloop.Go(s, func(co *eventloop.Coroutine) (any, error) {
		for in := bufio.NewReader(s.ReadWriter(co)); ; s.WriteString(reply) {
			if _, err := in.ReadSlice('\n'); err != nil {
				return nil, err
			}
		}
	})
}

// A replier answers each line with a write of its own.
type replier struct{}

func (replier) OnEOF(s *eventloop.Stream, _ []byte) { s.Close() }

func (replier) OnData(s *eventloop.Stream, in []byte) (consumed int) {
	for {
		end := bytes.IndexByte(in[consumed:], '\n')
		if end < 0 {
			return consumed
		}
		consumed += end + 1
		s.WriteString(reply)
	}
}

func replyOverTLS(s *eventloop.Stream) {
	s.AcceptTLS(context.Background(), looptest.ServerTLS(), time.Minute).AddDoneCallback(func(_ *eventloop.Stream, err error) {
		check(err)
		s.SetReceiver(replier{})
	})
}

func compare(title string, batch int, line string, subjects ...subject) {
	costs, rates := make([][]float64, len(subjects)), make([][]float64, len(subjects))
	for range *rounds {
		for i, s := range subjects {
			child := exec.Command(must(os.Executable()), "-duration", duration.String(), s.address, strconv.FormatBool(s.secure), strconv.Itoa(batch), line)
			child.Stderr = os.Stderr
			before := cpuTime()
			lines := must(strconv.ParseFloat(string(must(child.Output())), 64))
			costs[i] = append(costs[i], float64(cpuTime()-before)/lines)
			rates[i] = append(rates[i], lines/duration.Seconds())
		}
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s\tCPU ns a line\tspeed by CPU\tlines a second\tspeed by the clock\n", title)
	for i, s := range subjects {
		cost, rate := median(costs[i]), median(rates[i])
		fmt.Fprintf(table, "%s\t%.0f\t%.2f×\t%.0f\t%.2f×\n", s.name, cost, median(costs[0])/cost, rate, rate/median(rates[0]))
	}
	fmt.Fprintln(table)
	check(table.Flush())
}

// load sends batches of lines, checks the replies, and returns how many there were.
func load(address string, secure bool, batch int, line string) int64 {
	runtime.GOMAXPROCS(1)
	request, want := bytes.Repeat([]byte(line), batch), bytes.Repeat([]byte(reply), batch)
	var conns []net.Conn
	for range clients {
		if secure {
			conns = append(conns, must(tls.Dial("tcp", address, &tls.Config{InsecureSkipVerify: true}))) // the parent made the certificate
		} else {
			conns = append(conns, must(net.Dial("tcp", address)))
		}
	}
	var answered atomic.Int64
	var running sync.WaitGroup
	end := time.Now().Add(*duration)
	for _, conn := range conns {
		running.Go(func() {
			defer conn.Close()
			for got := make([]byte, len(want)); time.Now().Before(end); answered.Add(int64(batch)) {
				must(conn.Write(request))
				if must(io.ReadFull(conn, got)); !bytes.Equal(got, want) {
					log.Fatalf("%s gave a wrong answer", address)
				}
			}
		})
	}
	running.Wait()
	return answered.Load()
}

func cpuTime() int64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
