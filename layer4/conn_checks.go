package layer4

import "github.com/caddy-ioloop/ioloop/eventloop"

// These methods are the stream's, but end a connection whose handler calls them after Next.
// It would take the next handler's input, or write into the middle of its output.

// SetReceiver is [eventloop.Stream.SetReceiver], until Next.
func (c *Conn) SetReceiver(r eventloop.Receiver) {
	until := holding
	if r == nil {
		until = passing
	}
	if c.turn().allows("set a receiver", until) {
		c.Stream.SetReceiver(r)
	}
}

// forReading returns the stream. It is closed by then, and a read fails, if the handler has called Next.
func (c *Conn) forReading() *eventloop.Stream {
	c.turn().allows("read", holding)
	return c.Stream
}

// ReadBytes is [eventloop.Stream.ReadBytes], until Next.
func (c *Conn) ReadBytes(owner eventloop.Owner, n int) *eventloop.Future[[]byte] {
	return c.forReading().ReadBytes(owner, n)
}

// ReadSome is [eventloop.Stream.ReadSome], until Next.
func (c *Conn) ReadSome(owner eventloop.Owner, limit int) *eventloop.Future[[]byte] {
	return c.forReading().ReadSome(owner, limit)
}

// ReadUntil is [eventloop.Stream.ReadUntil], until Next.
func (c *Conn) ReadUntil(owner eventloop.Owner, delimiter string, limit int) *eventloop.Future[[]byte] {
	return c.forReading().ReadUntil(owner, delimiter, limit)
}

// ReadUntilClose is [eventloop.Stream.ReadUntilClose], until Next.
func (c *Conn) ReadUntilClose(owner eventloop.Owner, limit int) *eventloop.Future[[]byte] {
	return c.forReading().ReadUntilClose(owner, limit)
}

// Write is [eventloop.Stream.Write], until Next has taken effect.
func (c *Conn) Write(p []byte) {
	if c.turn().allows("wrote", passing) {
		c.Stream.Write(p)
	}
}

// WriteString is [eventloop.Stream.WriteString], until Next has taken effect.
func (c *Conn) WriteString(text string) {
	if c.turn().allows("wrote", passing) {
		c.Stream.WriteString(text)
	}
}
