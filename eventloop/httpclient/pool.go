package httpclient

import (
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
)

const (
	defaultIdleTimeout = 30 * time.Second
	largestSpareBuffer = 4 << 10
)

// SetIdleTimeout sets how long an unused connection is kept, and closes those
// that are older. The default is 30 s. With zero, none is kept.
func (c *Client) SetIdleTimeout(timeout time.Duration) {
	c.idleTimeout = timeout
	c.sweep()
}

// takeIdle returns the most recently used connection to origin, so that surplus ones expire.
func (c *Client) takeIdle(origin Origin) *conn {
	for i, k := range slices.Backward(c.idle) {
		if k.origin == origin && !k.stream.Closed() {
			c.idle = slices.Delete(c.idle, i, i+1)
			return k
		}
	}
	return nil
}

func (c *Client) putIdle(k *conn) {
	if c.idleTimeout <= 0 {
		k.close()
		return
	}
	if len(c.idle) >= c.options.MaxActive {
		c.closeOldest(1)
	}
	k.idleSince = clock.Now()
	c.idle = append(c.idle, k)
	c.sweepIn(c.idleTimeout)
	if c.shortage == nil || c.shortage.Done() {
		c.shortage = eventloop.WaitShortage(c.owner)
		c.shortage.AddDoneCallback(func(_ struct{}, err error) {
			if err == nil {
				c.closeOldest(len(c.idle))
			}
		})
	}
}

func (c *Client) removeIdle(k *conn) {
	if i := slices.Index(c.idle, k); i >= 0 {
		c.idle = slices.Delete(c.idle, i, i+1)
	}
}

func (c *Client) closeOldest(count int) {
	for _, k := range c.idle[:count] {
		k.close()
	}
	c.idle = slices.Delete(c.idle, 0, count)
}

func (c *Client) newExchange() *exchange {
	if last := len(c.spare) - 1; last >= 0 {
		x := c.spare[last]
		c.spare = slices.Delete(c.spare, last, last+1)
		return x
	}
	x := &exchange{client: c}
	x.onDone = x.release
	return x
}

func (c *Client) recycle(x *exchange) {
	if len(c.spare) >= c.options.MaxActive || cap(x.message.wire) > largestSpareBuffer {
		x.timer.Cancel()
		return
	}
	x.job = job{message: message{wire: x.message.wire[:0]}}
	c.spare = append(c.spare, x)
	c.sweepIn(c.idleTimeout)
}

func (c *Client) sweepIn(delay time.Duration) {
	if c.sweeper == nil {
		c.sweeper = eventloop.CallLater(c.owner, delay, c.sweep)
	}
}

// sweep frees spare exchanges and expired connections, so that an unused Client holds nothing.
func (c *Client) sweep() {
	c.sweeper.Cancel()
	c.sweeper = nil
	for _, x := range c.spare {
		x.timer.Cancel()
	}
	c.spare = nil

	now, expired := clock.Now(), 0
	for expired < len(c.idle) && now-c.idle[expired].idleSince >= c.idleTimeout {
		expired++
	}
	c.closeOldest(expired)
	if len(c.idle) > 0 {
		c.sweepIn(c.idleTimeout - (now - c.idle[0].idleSince))
	} else if c.shortage != nil {
		c.shortage.Cancel()
	}
}
