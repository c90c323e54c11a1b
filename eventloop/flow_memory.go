package eventloop

import (
	"net/netip"

	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
	"github.com/caddy-ioloop/ioloop/internal/udphost"
)

func (h *loopHost) FlowInMemory(remote, local netip.AddrPort, datagrams [][]byte, accept func(*Flow)) {
	l := (*Loop)(h)
	if l.datagrams.out == nil {
		l.datagrams.out = newOutbox(false)
	}
	home := &DatagramSocket{loop: l, sender: noSocket, drops: new(drop.Counts), flows: map[uint64]*Flow{}, forwarders: map[sys.Path]*forwarder{}}
	home.Host().Serve(udphost.SocketOptions{Screen: func(netip.Addr) bool { return false }})
	f := home.acceptedFlow(sys.NewPath(remote, local), true)
	f.link.remove() // the loop owns it, since there is no socket to close
	l.root.add(&f.link, f)
	accept(f)
	for _, datagram := range datagrams {
		f.deliver(datagram)
	}
}
