package server

import (
	"errors"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// logFieldOf names the client and its handler, if owner is a Conn or a Session.
func logFieldOf(owner eventloop.Owner) zap.Field {
	if c, ok := owner.(interface{ LogField() zap.Field }); ok {
		return c.LogField()
	}
	return zap.Skip()
}

// logIfAbandoned is given the detail of a client's close.
func logIfAbandoned(log *zap.Logger, c *layer4.Client, err error) {
	if errors.Is(err, eventloop.ErrAbandoned) {
		log.Error("a handler left a connection open with no receiver; it must call Close, Next or SetReceiver", c.LogField())
	}
}
