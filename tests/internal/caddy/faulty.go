package main

import (
	"errors"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func init() { caddy.RegisterModule(new(Faulty)) }

// Faulty is a third party's handler, which makes the mistake that its argument names.
type Faulty struct {
	Mistake string `json:"mistake"`
}

// CaddyModule implements caddy.Module.
func (*Faulty) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.test_faulty", New: func() caddy.Module { return new(Faulty) }}
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
func (h *Faulty) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return directive.String(&h.Mistake)(directive.Read(d))
}

// Terminal implements layer4.Terminal.
func (h *Faulty) Terminal() bool { return h.Mistake == "keep_and_forget" }

// Handle implements layer4.Handler.
func (h *Faulty) Handle(c *layer4.Conn) {
	switch h.Mistake {
	case "next_twice":
		c.Next()
		c.Next()
	case "next_again_later":
		c.Next()
		eventloop.CallLater(c, time.Millisecond, c.Next)
	case "block":
		time.Sleep(150 * time.Millisecond)
		c.Close()
	case "forget", "keep_and_forget":
	default:
		eventloop.Go(c, func(co *eventloop.Coroutine) (any, error) { return nil, h.converse(co, c) })
	}
}

func (h *Faulty) converse(co *eventloop.Coroutine, c *layer4.Conn) error {
	switch h.Mistake {
	case "read_and_forget":
		_, err := c.ReadUntilClose(co, 100).Await(co)
		return err
	case "answer_late":
		_, err := eventloop.Sleep(co, 5*time.Second).Await(co)
		c.WriteString("late")
		c.Close()
		return err
	}
	line, err := eventloop.WithTimeout(co, time.Second, c.ReadUntil(co, "\n", 8)).Await(co)
	if err != nil {
		return err
	}
	if string(line) == "wait\n" { // a timeout that is not the client's
		_, err = eventloop.WithTimeout(co, time.Millisecond, eventloop.Sleep(co, time.Hour)).Await(co)
		return err
	}
	return errors.New("the database is down")
}
