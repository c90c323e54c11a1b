package sharedport

import (
	"errors"
	"net"
	"os"
	"slices"
	"syscall"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/caddycompat"
	"github.com/caddy-ioloop/ioloop/internal/sockfd"
)

// A keptSocket makes a shared port's accept queue outlive configs.
//
// Caddy opens a new SO_REUSEPORT socket for each config, and closing the old one resets the
// clients in its queue. So we keep a duplicate of the first, and have the kernel give every
// client to the first socket of the group. The later ones get none, and can close.
type keptSocket struct {
	duplicate net.Listener
	// control is a plain TCP socket in the same group, because Caddy's is Multipath TCP, which refuses
	// the steering program. It may get clients, and even become the first socket, so it is accepted from too.
	control *net.TCPListener
}

// KeepSockets prepares the shared ports for a reload. Call it before the next config opens its sockets.
func (ps *Ports) KeepSockets() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.active {
		if err := ps.keepSocket(p); err != nil {
			ps.log.Warn("this reload may reset clients that wait in a shared port's queue", zap.String("server", p.server.Name), zap.Error(err))
		}
	}
}

func (ps *Ports) keepSocket(p *Port) error {
	address := p.Addr().String()
	if p.Addr().Network() != "tcp" { // Caddy keeps a Unix socket itself
		return nil
	}
	if ps.kept[address] == nil {
		socket, err := caddycompat.SocketOf(p.listener)
		if err != nil {
			return err
		}
		kept, err := joinGroup(socket, p.Addr().(*net.TCPAddr))
		if kept == nil {
			return err
		}
		ps.keep(address, kept)
	}
	// Every time, because another process that had the port takes the program with it when it leaves.
	return steerToFirst(ps.kept[address].control)
}

func (ps *Ports) keep(address string, kept *keptSocket) {
	ps.kept[address] = kept
	go ps.acceptClients(kept.duplicate, nil)
	go ps.acceptClients(kept.control, nil)
}

// releaseSocket closes what was kept of p's address, unless another active port has that address.
func (ps *Ports) releaseSocket(p *Port) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	address := p.Addr().String()
	kept := ps.kept[address]
	if kept == nil || slices.ContainsFunc(ps.active, func(other *Port) bool { return other != p && other.Addr().String() == address }) {
		return
	}
	delete(ps.kept, address)
	if !ps.isRetired() { // or else the next process has the socket
		_ = stopSteering(kept.control) // the program would stay with the group, and so with a site that has no wrapper
	}
	_, _ = kept.control.Close(), kept.duplicate.Close()
}

// HandOut returns the addresses of the kept sockets for the next process, and two descriptors for each.
// They are not copies, so they are valid only while the config stays.
func (ps *Ports) HandOut() (addresses []string, descriptors []int, err error) {
	ps.KeepSockets()
	ps.mu.RLock()
	defer ps.mu.RUnlock()
	for address, kept := range ps.kept {
		duplicate, duplicateErr := sockfd.Of(kept.duplicate.(syscall.Conn))
		control, controlErr := sockfd.Of(kept.control)
		if err := errors.Join(duplicateErr, controlErr); err != nil {
			return nil, nil, err
		}
		addresses = append(addresses, address)
		descriptors = append(descriptors, duplicate, control)
	}
	return addresses, descriptors, nil
}

// Adopt takes what the old process's HandOut gave, once the ports are active. The kernel
// still steers every client to those sockets, and none to Caddy's new ones.
func (ps *Ports) Adopt(addresses []string, descriptors []int) error {
	for i, address := range addresses {
		duplicate, duplicateErr := sockfd.Listener(os.NewFile(uintptr(descriptors[2*i]), address))
		control, controlErr := sockfd.Listener(os.NewFile(uintptr(descriptors[2*i+1]), address))
		if err := errors.Join(duplicateErr, controlErr); err != nil {
			return err
		}
		if ps.portFor(control.Addr()) == nil {
			return errors.New("its listener wrapper is not on " + address + ", where the running one is")
		}
		ps.mu.Lock()
		ps.keep(address, &keptSocket{duplicate, control.(*net.TCPListener)})
		ps.mu.Unlock()
	}
	return nil
}
