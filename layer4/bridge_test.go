//go:build linux

package layer4_test

import (
	"io"
	"net"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

func init() { caddy.RegisterModule(new(ordinaryGo)) }

// ordinaryGo serves streams on a goroutine, and sessions in a coroutine.
type ordinaryGo struct{}

func (*ordinaryGo) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.ordinary_go", New: func() caddy.Module { return new(ordinaryGo) }}
}

func (*ordinaryGo) UnmarshalCaddyfile(*caddyfile.Dispenser) error { return nil }

func (*ordinaryGo) Handle(c *layer4.Conn) {
	go func(conn net.Conn) {
		defer conn.Close()
		io.WriteString(conn, conn.RemoteAddr().String()+" to "+conn.LocalAddr().String())
		conn.(interface{ CloseWrite() error }).CloseWrite()
	}(c.NetConn())
}

func (*ordinaryGo) HandleSession(s *layer4.Session) {
	s.AddFilter(func(datagram []byte, toClient bool) bool { return toClient || string(datagram) != "drop" })
	eventloop.Go(s, func(co *eventloop.Coroutine) (any, error) {
		for {
			datagram, err := s.Receive(co).Await(co)
			if err != nil {
				return nil, err
			}
			s.Send(datagram)
		}
	})
}

func TestANetConnHasTheClientsAddressesAndNotTheSockets(t *testing.T) {
	if got := layer4test.NewServer(t, "ordinary_go").Run(); got.Output != "192.0.2.1:1000 to 198.51.100.1:443" {
		t.Errorf("got %v", got)
	}
}

func TestReceiveGivesOnlyWhatPassesTheSessionsFilters(t *testing.T) {
	conn, answer := layer4test.DialUDP(t, "ordinary_go"), make([]byte, 100)
	for _, want := range []string{"held", "awaited"} {
		for _, datagram := range []string{"drop", "drop", want} {
			io.WriteString(conn, datagram)
		}
		if n, err := conn.Read(answer); err != nil || string(answer[:n]) != want {
			t.Fatalf("got %q, %v; want %s", answer[:n], err, want)
		}
	}
}
