//go:build linux

// Command distant times a new client's first reply through each proxy, with the upstream
// at the far end of a delayed link. It needs root, for network namespaces of its own.
package main

import (
	"bytes"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"
)

const (
	patience    = 10 * time.Second
	warmUps     = 5
	insideOwnNS = "IOLOOP_BENCH_OWN_NETWORK"
)

var (
	caddyBinary = flag.String("caddy", "../../bin/caddy", "a Caddy `binary` built with ioloop")
	roundTrip   = flag.Duration("round-trip", 20*time.Millisecond, "the link's round trip")
	clients     = flag.Int("clients", 60, "how many clients each subject gets, one after another")
	ready       = flag.Int("preconnect", 4, "how many connections ioloop keeps ready")
)

// The main thread must not be the one that leaves for the far network, since it could not end.
func init() { runtime.LockOSThread() }

func main() {
	log.SetFlags(0)
	flag.Parse()
	run := measureAll
	if os.Getenv(insideOwnNS) == "" {
		run = runInOwnNetwork
	}
	if err := run(); err != nil {
		log.Fatal("distant: ", err)
	}
}

func runInOwnNetwork() error {
	if *clients < 1 {
		return errors.New("-clients must be above zero")
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), insideOwnNS+"=1")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("a network namespace needs root: %w", err)
	}
	return cmd.Wait()
}

func measureAll() error {
	dir, err := os.MkdirTemp("", "ioloop-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	cert := filepath.Join(dir, "cert.pem")
	config, err := newTLSConfig(cert)
	if err != nil {
		return err
	}
	var plain, secure net.Listener
	err = joinFarNetwork(*roundTrip, func() error {
		var plainErr, secureErr error
		plain, plainErr = net.Listen("tcp", farIP+":80")
		secure, secureErr = tls.Listen("tcp", farIP+":443", config)
		return errors.Join(plainErr, secureErr)
	})
	if err != nil {
		return err
	}
	go echo(plain)
	go echo(secure)

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "Upstream\tSubject\tMedian\t90th percentile\tRound trips\tTimes preconnect's")
	return errors.Join(
		compare(table, "plain", setup{Dir: dir, Listen: "127.0.0.1:8080", Upstream: plain.Addr().String()}),
		compare(table, "TLS", setup{Dir: dir, Listen: "127.0.0.1:8443", Upstream: secure.Addr().String(), Cert: cert}),
	)
}

func compare(table io.Writer, kind string, at setup) error {
	var own time.Duration
	for i, s := range subjects() {
		if _, err := exec.LookPath(s.command[0]); err != nil && i > 0 {
			fmt.Fprintf(table, "%s\t%s\tnot installed\n", kind, s.name)
			continue
		}
		times, err := measure(s, at)
		if err != nil {
			return fmt.Errorf("%s, %s: %w", s.name, kind, err)
		}
		median := times[len(times)/2]
		if i == 0 {
			own = median
		}
		fmt.Fprintf(table, "%s\t%s\t%.1f ms\t%.1f ms\t%.2f\t%.2f×\n", kind, s.name,
			1000*median.Seconds(), 1000*times[len(times)*9/10].Seconds(), median.Seconds()/roundTrip.Seconds(), median.Seconds()/own.Seconds())
	}
	return nil
}

// measure returns the clients' times, the shortest first.
func measure(s subject, at setup) (times []time.Duration, err error) {
	stop, err := s.start(at)
	if err != nil {
		return nil, err
	}
	defer stop()
	for range warmUps + *clients {
		took, err := firstReply(at.Listen)
		if err != nil {
			return nil, err
		}
		times = append(times, took)
	}
	return slices.Sorted(slices.Values(times[warmUps:])), nil
}

// firstReply is timed from before the client connects until it has the echo of 64 bytes.
func firstReply(address string) (time.Duration, error) {
	request, reply := bytes.Repeat([]byte("ping"), 16), make([]byte, 64)
	began := time.Now()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(began.Add(patience))
	_, writeErr := conn.Write(request)
	_, readErr := io.ReadFull(conn, reply)
	took := time.Since(began)
	err = errors.Join(writeErr, readErr)
	if err == nil && !bytes.Equal(reply, request) {
		err = fmt.Errorf("the reply was %q", reply)
	}
	return took, err
}
