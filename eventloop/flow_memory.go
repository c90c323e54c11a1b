package eventloop

import (
	"net/netip"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// FlowInMemory calls accept with a flow that has no socket, and then gives that flow the datagrams. What it sends is dropped.
func (h *Host) FlowInMemory(remote, local netip.AddrPort, datagrams [][]byte, accept func(*Flow)) {
	l := (*Loop)(h)
	if l.datagrams.out == nil {
		l.datagrams.out = newOutbox(false)
	}
	home := &DatagramSocket{loop: l, sender: noSocket, drops: new(Drops), open: 1}
	f := home.newFlow(sys.NewPath(remote, local))
	l.root.add(&f.link, f)
	accept(f)
	for _, datagram := range datagrams {
		f.deliver(datagram)
	}
}
