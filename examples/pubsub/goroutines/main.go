// Command goroutines is the same server without ioloop, as a yardstick for redis-benchmark.
package main

import (
	"flag"
	"log"
	"net"
	"sync"

	"example.com/pubsub/resp"
)

const maxBacklog = 8 << 20

var (
	mutex    sync.RWMutex
	channels = map[string]map[*client]bool{}
)

func main() {
	address := flag.String("listen", "127.0.0.1:6380", "the address to serve")
	flag.Parse()
	listener, err := net.Listen("tcp", *address)
	for err == nil {
		var conn net.Conn
		conn, err = listener.Accept()
		if err == nil {
			go serve(conn)
		}
	}
	log.Fatal(err)
}

// A client sends its replies itself, before it next reads. A second goroutine sends it messages.
type client struct {
	net.Conn
	scratch []byte
	wake    chan struct{}

	mutex   sync.Mutex
	pending []byte
	sending sync.Mutex
	spare   []byte
}

func serve(conn net.Conn) {
	defer conn.Close()
	c := &client{Conn: conn, wake: make(chan struct{}, 1)}
	go func() {
		for range c.wake {
			c.flush()
		}
	}()
	_ = resp.Serve(c)
	close(c.wake)
	c.flush()
}

func (c *client) Read(p []byte) (int, error) {
	c.flush()
	return c.Conn.Read(p)
}

func (c *client) Write(p []byte) (int, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if len(c.pending) > maxBacklog {
		return 0, c.Close()
	}
	c.pending = append(c.pending, p...)
	return len(p), nil
}

func (c *client) flush() {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.mutex.Lock()
	c.pending, c.spare = c.spare[:0], c.pending
	c.mutex.Unlock()
	if len(c.spare) > 0 {
		_, _ = c.Conn.Write(c.spare) // the next read fails too
	}
}

func (c *client) Subscribe(channel string) {
	mutex.Lock()
	defer mutex.Unlock()
	if channels[channel] == nil {
		channels[channel] = map[*client]bool{}
	}
	channels[channel][c] = true
}

func (c *client) Unsubscribe(channel string) {
	mutex.Lock()
	defer mutex.Unlock()
	delete(channels[channel], c)
	if len(channels[channel]) == 0 {
		delete(channels, channel)
	}
}

func (c *client) Publish(channel, message []byte) int {
	mutex.RLock()
	defer mutex.RUnlock()
	subscribers := channels[string(channel)]
	if len(subscribers) > 0 {
		c.scratch = resp.AppendString(resp.AppendEvent(c.scratch[:0], "message", string(channel)), message)
	}
	for subscriber := range subscribers {
		_, _ = subscriber.Write(c.scratch)
		select {
		case subscriber.wake <- struct{}{}:
		default:
		}
	}
	return len(subscribers)
}
