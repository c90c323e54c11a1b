package layer4test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// patience is how long a test waits for what should happen at once. It allows for a machine under heavy load.
const patience = 20 * time.Second

// A Server gives connections to its routes, on two loops in turn. Its clients are at
// 192.0.2.1:1000. One that the routes pass on, or do not match, gets its input back.
type Server struct {
	t       testing.TB
	router  layer4.Router
	loops   []*eventloop.Loop
	clients atomic.Uint64
}

// NewServer loads routes, which are written as inside a server's block of a Caddyfile.
// The Server lasts until the test ends. A panic on one of its loops fails the test.
func NewServer(t testing.TB, routes string) *Server {
	t.Helper()
	return newServer(t, routes, layer4.Streams)
}

func newServer(t testing.TB, routes string, networks layer4.Networks) *Server {
	t.Helper()
	s := &Server{t: t}
	ctx, app := newContext(t), &app{t: t}
	err := s.router.ParseBlock(directive.Read(caddyfile.NewTestDispenser("server {\n"+routes+"\n}")), nil)
	if err == nil {
		err = layer4.Host{}.ProvisionServer(ctx, &s.router, &layer4.ServerInfo{Name: "test", Networks: networks, App: app})
	}
	if err == nil {
		err = app.start()
	}
	if err != nil {
		t.Fatalf("the routes do not load: %v", err)
	}

	group, err := eventloop.NewGroup(2, eventloop.Options{Report: s.report, CloseAbandoned: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := group.Shutdown(ctx); err != nil {
			t.Errorf("a loop is blocked: %v", err)
		}
	})
	s.loops = group.Loops()
	return s
}

func newContext(t testing.TB) caddy.Context {
	ctx, cancel := caddy.NewContext(caddy.Context{Context: root.With(t.Context(), new(root.Root))})
	t.Cleanup(cancel)
	return ctx
}

// report lets pass what bad input or a busy machine can cause.
func (s *Server) report(err error) {
	_, slow := errors.AsType[*eventloop.SlowCallbackError](err)
	_, returned := errors.AsType[*eventloop.CoroutineError](err) // it is in the Result
	if panicked, ok := errors.AsType[*eventloop.PanicError](err); ok {
		s.t.Errorf("%v\n%s", err, panicked.Stack)
	} else if !slow && !returned {
		s.t.Error(err)
	}
}

func (s *Server) nextClient() (id uint64, loop *eventloop.Loop) {
	id = s.clients.Add(1)
	return id, s.loops[id%uint64(len(s.loops))]
}

// Dial opens a connection, for a test that holds a conversation or has several clients.
// It has a CloseWrite method, and a deadline 20 s away, and is closed when the test ends.
func (s *Server) Dial() net.Conn {
	s.t.Helper()
	id, loop := s.nextClient()
	conn := onLoop(s, loop, func(*eventloop.Coroutine) (net.Conn, error) {
		client, _ := s.connect(loop, id, nil)
		return client.NetConn(), nil
	})
	s.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience)) // it fails only after Close
	return conn
}

// connect returns both ends of a new connection. What the routes pass on is noted in result, if there is one.
func (s *Server) connect(owner eventloop.Owner, id uint64, result *Result) (*eventloop.Stream, *layer4.Conn) {
	client, server := eventloop.Pair(owner)
	o := newOrigin(server, id, clientAddr)
	o.next = &echo{result}
	eventloop.CallSoon(server, func() { s.router.Handle(&o.conn) })
	return client, &o.conn
}

func onLoop[T any](s *Server, loop *eventloop.Loop, body func(*eventloop.Coroutine) (T, error)) T {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	result, err := eventloop.RunOn(ctx, loop, body)
	if ctx.Err() != nil {
		s.t.Fatalf("the connection is still open after %v; a handler must close it or pass it on", patience)
	} else if err != nil {
		s.t.Fatal(err)
	}
	return result
}

// An echo stands for the handler that would follow the routes.
type echo struct{ result *Result }

func (e *echo) OnData(s *eventloop.Stream, in []byte) int {
	if e.result != nil {
		e.result.rest = append(e.result.rest, in...)
	}
	s.Write(in)
	return len(in)
}

func (*echo) OnEOF(s *eventloop.Stream, _ []byte) { s.Close() }

// An app starts as soon as it is loaded.
type app struct {
	t        testing.TB
	onStart  []func() error
	onActive []func()
}

func (a *app) OnStart(f func() error) { a.onStart = append(a.onStart, f) }
func (a *app) OnActive(f func())      { a.onActive = append(a.onActive, f) }

func (a *app) OnRouted(f func()) { a.t.Cleanup(f) }

func (a *app) start() error {
	for _, f := range a.onStart {
		if err := f(); err != nil {
			return err
		}
	}
	for _, f := range a.onActive {
		f()
	}
	return nil
}
