package eventloop

import (
	"net/netip"

	"github.com/caddy-ioloop/ioloop/internal/resolve"
)

// resolve looks a host name up off the loop, for a Dialer that has no Resolve of its own.
func (l *Loop) resolve(owner Owner, network, host string) *Future[[]netip.Addr] {
	if l.names == nil {
		l.names = resolve.New(resolve.Options{Resolver: l.options.Resolver})
	}
	f := NewFuture[[]netip.Addr](owner)
	l.names.Resolve(resolve.QueryFor("", network, host), f)
	return f
}

func (l *Loop) closeNames() {
	if l.names != nil {
		l.names.Close()
	}
}
