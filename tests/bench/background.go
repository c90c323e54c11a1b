package main

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A background is heavy traffic on a second port of the subject.
//
// Its clients and its upstream are another process, which gets the load's core only while this one has no use for it.
// A probe therefore waits in the subject, and not behind the background's goroutines.
type background struct {
	Clients int
	TLS     bool
	Fetch   bool // ioloop fetches the downloads over HTTP; its peers relay the same bytes
	Flood   bool // the clients send UDP as fast as they can, instead of downloading
	Burst   bool // the clients all connect at once and ask for a few bytes, instead of downloading
}

// A backgroundProcess prints one line once its traffic flows, and its pace as a second. Downloads end with its input.
type backgroundProcess struct {
	cmd    *exec.Cmd
	input  io.Closer
	stderr strings.Builder
	done   atomic.Bool // it has printed its pace, or failed
	pace   chan string
	rig    *rig
}

// reserveSource keeps one listening socket for the background processes of all the turns.
func (r *rig) reserveSource() error {
	if r.Beside.Clients == 0 {
		return nil
	}
	listener, err := r.listen("tcp", net.JoinHostPort(r.Host, "0"))
	if err != nil {
		return err
	}
	r.Source = listener.Addr().String()
	r.source, err = listener.(*net.TCPListener).File()
	r.onClose(func() { _ = r.source.Close() })
	return err
}

func (r *rig) startBackground() (*backgroundProcess, error) {
	cmd := exec.Command("chrt", "--idle", "0", os.Args[0], "serve", "background", r.path("rig"))
	p := &backgroundProcess{cmd: cmd, pace: make(chan string, 1), rig: r}
	cmd.Stderr, cmd.ExtraFiles = &p.stderr, []*os.File{r.source}
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := cmp.Or(inputErr, outputErr, cmd.Start()); err != nil {
		return nil, fmt.Errorf("chrt (from util-linux): %w", err)
	}
	p.input = input
	lines := bufio.NewScanner(output)
	lines.Scan() // If it has failed instead, finish says so.
	go func() {
		lines.Scan()
		p.done.Store(true)
		p.pace <- lines.Text()
	}()
	return p, nil
}

// finish returns the pace, once the subject has closed what the background left.
func (p *backgroundProcess) finish() (float64, error) {
	_ = p.input.Close()
	pace := <-p.pace
	if err := p.cmd.Wait(); err != nil {
		return 0, fmt.Errorf("the background traffic: %w: %s", err, strings.TrimSpace(p.stderr.String()))
	}
	if err := p.rig.awaitRest(); err != nil {
		return 0, err
	}
	return strconv.ParseFloat(pace, 64)
}

// runBackground is that process. Every connection has a deadline, so it cannot hang.
func runBackground(r *rig) (err error) {
	source, err := net.FileListener(os.NewFile(3, "source"))
	if err != nil {
		return err
	}
	go func() { _ = acceptAll(source, r.serveDownloads) }()
	if r.clientTLS, err = clientTLSConfig(r.Cert); err != nil {
		return err
	}
	r.Listen, r.TLS = r.BusyListen, r.Beside.TLS
	run := runDownloads
	if r.Beside.Burst {
		run = runBurst
	} else if r.Beside.Flood {
		run = runFlood
	}
	pace, err := run(r)
	if err == nil {
		fmt.Println(pace)
	}
	return err
}

// runDownloads returns the microseconds that a megabyte took.
func runDownloads(r *rig) (float64, error) {
	r.Service = download
	c := &crowd{rig: r}
	if err := c.join(r.Beside.Clients, downloadSize); err != nil {
		return 0, err
	}
	var received atomic.Int64
	ended := make(chan error, len(c.clients)+1)
	for _, client := range c.clients {
		go func() { ended <- client.keepDownloading(&received) }()
	}
	time.Sleep(200 * time.Millisecond) // for TCP's windows to open

	fmt.Println("flowing")
	start, before := time.Now(), received.Load()
	go func() {
		_, err := io.Copy(io.Discard, os.Stdin)
		ended <- err
	}()
	err := <-ended
	moved := received.Load() - before
	if moved == 0 {
		return 0, cmp.Or(err, errors.New("the downloads stood still"))
	}
	return microseconds(time.Since(start)) * mb / float64(moved), err
}

// keepDownloading has the kernel drop what arrives, since decrypting it would make the load slower than the subject.
// It asks for the next download just before the end of each.
func (c *client) keepDownloading(received *atomic.Int64) error {
	for left := c.size; ; {
		n, err := discard(c.socket)
		if err != nil {
			return err
		}
		received.Add(int64(n))
		if left -= n; left < mb {
			left += c.size
			if _, err := fmt.Fprintln(c.conn, c.size); err != nil {
				return err
			}
		}
	}
}

// runBurst returns the microseconds that a handshake took. The hellos are computed first, so that they arrive together.
func runBurst(r *rig) (float64, error) {
	var computed sync.WaitGroup
	computed.Add(r.Beside.Clients)
	var start time.Time
	release := sync.OnceFunc(func() {
		computed.Wait()
		fmt.Println("flowing")
		start = time.Now()
	})
	r.TLS = false
	conns := make([]lateConn, r.Beside.Clients) // They stay open to the end.
	err := together(len(conns), func(i int) error {
		conns[i].dial = func() (*client, error) {
			computed.Done()
			release()
			return r.dial(0)
		}
		return startDownload(tls.Client(&conns[i], r.clientTLS), 64)
	})
	pace := microseconds(time.Since(start)) / float64(len(conns))
	runtime.KeepAlive(conns)
	return pace, err
}

// A lateConn connects at its first write.
type lateConn struct {
	net.Conn
	dial func() (*client, error)
}

func (c *lateConn) Write(p []byte) (int, error) {
	if c.Conn == nil {
		dialed, err := c.dial()
		if err != nil {
			return 0, err
		}
		c.Conn = dialed.conn
	}
	return c.Conn.Write(p)
}
