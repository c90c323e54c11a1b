package proxy

import (
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// Handle implements layer4.Handler. The client is not read until an upstream has
// answered, so its bytes are all still there for whichever one does.
func (h *Handler) Handle(c *layer4.Conn) {
	d, ok := spareDials.Get().(*dial)
	if !ok {
		d = new(dial)
		d.onDialled = d.dialled
	}
	d.client = c
	d.search.Start(h.pool, &c.Client, c, d)
}

// A dial connects a client to an upstream. A relayed connection has no more need of it.
type dial struct {
	client    *layer4.Conn
	search    upstream.Search
	onDialled func(*eventloop.Stream, error)
}

// spareDials saves a tenth of all that a connection allocates, which a process with many idle ones seldom collects.
var spareDials sync.Pool

func (d *dial) finish() {
	*d = dial{onDialled: d.onDialled}
	spareDials.Put(d)
}

// Connect implements upstream.Connector.
func (d *dial) Connect() { d.search.Dial().AddDoneCallback(d.onDialled) }

func (d *dial) dialled(server *eventloop.Stream, err error) {
	switch {
	case d.client.Closed(): // and with it the dial or the stream, which it owned
		d.search.Cancel()
	case err != nil:
		d.search.Failed(err)
		return
	default:
		eventloop.Relay(d.client.Stream, server)
		server.OnClose(d.search.Connected())
	}
	d.finish()
}

// GiveUp implements upstream.Connector.
func (d *dial) GiveUp(cause eventloop.Cause, err error) {
	if cause == layer4.CauseRefused {
		d.client.CloseWith(cause, err)
	} else { // a clean end would tell a client that has only sent that its bytes arrived
		d.client.Abort(cause, err)
	}
}
