// A server on every core that answers each line in capitals. At Ctrl-C it stops
// listening, and gives its clients five seconds to finish.
//
//	echo hello | nc -N localhost 8888
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8888", "the address to serve")
	flag.Parse()
	interrupted, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	if err := serve(interrupted, *address, func(bound netip.AddrPort) { log.Print("serving ", bound) }); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, address string, listening func(netip.AddrPort)) error {
	group, err := eventloop.NewGroup(0, eventloop.Options{})
	if err != nil {
		return err
	}
	bound, err := group.Listen("tcp", address, accept)
	if err != nil {
		return errors.Join(err, group.Shutdown(ctx))
	}
	listening(bound)
	<-ctx.Done()

	grace, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return group.Shutdown(grace)
}

// accept runs on all the loops at once, so what connections share would need a lock.
func accept(s *eventloop.Stream) {
	eventloop.Go(s, func(co *eventloop.Coroutine) (any, error) {
		conn := s.ReadWriter(co)
		lines := bufio.NewScanner(conn)
		for lines.Scan() {
			fmt.Fprintln(conn, strings.ToUpper(lines.Text()))
		}
		if err := lines.Err(); err != nil {
			return nil, err // which resets the stream
		}
		s.Close()
		return nil, nil
	})
}
