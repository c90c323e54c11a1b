package upgrade

import (
	"io"
	"net"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/internal/caddycompat"
	"github.com/caddy-ioloop/ioloop/internal/sockfd"
)

func TestOnlyTheSocketsOfHTTP3LeaveTheirGroups(t *testing.T) {
	listen := func(host string, port uint) (net.PacketConn, func() bool) {
		opened, err := caddy.NetworkAddress{Network: "udp", Host: host, StartPort: port, EndPort: port}.Listen(t.Context(), 0, net.ListenConfig{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { opened.(io.Closer).Close() })
		socket, _, _ := caddycompat.UDPSocketOf(opened.(net.PacketConn))
		return socket, func() bool {
			return sockfd.With(socket, func(fd int) error {
				_, err := unix.Getpeername(fd)
				return err
			}) == nil
		}
	}
	site, siteHasLeft := listen("127.0.0.1", 0)
	_, otherPortHasLeft := listen("127.0.0.1", 0)
	_, otherHostHasLeft := listen("127.0.0.2", uint(site.LocalAddr().(*net.UDPAddr).Port))

	leaveHTTP3([]string{"udp/" + site.LocalAddr().String()}, zap.NewNop())
	if !siteHasLeft() || otherPortHasLeft() || otherHostHasLeft() {
		t.Errorf("the site's has left: %v; another plugin's: %v and %v", siteHasLeft(), otherPortHasLeft(), otherHostHasLeft())
	}
}
