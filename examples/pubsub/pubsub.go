// Package pubsub is an ioloop handler that serves publish and subscribe in the protocol of Redis.
package pubsub

import (
	"io"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"example.com/pubsub/resp"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const (
	maxBacklog     = 8 << 20   // for a subscriber, which is then reset
	maxUndelivered = 256 << 10 // for a publisher, which then waits for the other loops
)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler serves one set of channels, which all the process's servers share.
type Handler struct{}

// CaddyModule gives the handler its name: pubsub.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.pubsub", New: func() caddy.Module { return new(Handler) }}
}

// UnmarshalCaddyfile reads: pubsub
func (*Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error { return directive.Read(d).Bare() }

// Terminal has a config refused that puts another handler after this one.
func (*Handler) Terminal() bool { return true }

// Handle gives the connection to code that knows only io.Reader and io.Writer.
func (*Handler) Handle(c *layer4.Conn) {
	c.SetOutputLimit(maxBacklog)
	eventloop.Go(c, func(co *eventloop.Coroutine) (any, error) {
		client := &client{ReadWriter: c.ReadWriter(co), conn: c, co: co}
		defer client.sendBatch()
		if err := resp.Serve(client); err != nil {
			return nil, err
		}
		c.Close()
		return nil, nil
	})
}

type client struct {
	io.ReadWriter
	conn *layer4.Conn
	co   *eventloop.Coroutine

	batch       []delivery // what it has published since it last waited
	undelivered int
}

func (c *client) Subscribe(channel string)   { subscribe(c.conn, channel) }
func (c *client) Unsubscribe(channel string) { unsubscribe(c.conn, channel) }

func (c *client) Publish(channel, message []byte) int {
	receivers := audience(channel)
	if receivers > 0 {
		if last := len(c.batch) - 1; last < 0 || c.batch[last].channel != string(channel) {
			c.batch = append(c.batch, delivery{channel: string(channel)})
		}
		d := &c.batch[len(c.batch)-1]
		d.events = resp.AppendString(resp.AppendEvent(d.events, "message", d.channel), message)
	}
	return receivers
}

// Read is called once the commands so far have been answered, so a pipeline's messages go to each loop in one Post.
func (c *client) Read(p []byte) (int, error) {
	c.sendBatch()
	if c.undelivered > maxUndelivered {
		c.undelivered = 0
		awaitDeliveries(c.co)
	}
	return c.ReadWriter.Read(p)
}

func (c *client) sendBatch() {
	for _, d := range c.batch {
		c.undelivered += len(d.events)
	}
	if len(c.batch) > 0 {
		broadcast(c.batch)
		c.batch = nil
	}
}
