package process

import (
	"errors"
	"net"
	"reflect"
	"slices"
	"syscall"

	"go.uber.org/zap"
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

// keptSockets are by address. The lock of activePorts guards them.
var keptSockets = map[string]*keptSocket{}

// KeepSharedSockets prepares the shared ports for a reload. Call it before the next config opens its sockets.
func KeepSharedSockets() {
	activePorts.Lock()
	defer activePorts.Unlock()
	for _, p := range activePorts.list {
		if err := p.keepSocket(); err != nil {
			logger.Warn("this reload may reset clients that wait in a shared port's queue", zap.String("server", p.server.Name), zap.Error(err))
		}
	}
}

func (p *SharedPort) keepSocket() error {
	address := p.Addr().String()
	if p.Addr().Network() != "tcp" { // Caddy keeps a Unix socket itself
		return nil
	}
	if keptSockets[address] == nil {
		socket, err := socketOf(p.listener)
		if err != nil {
			return err
		}
		kept, err := joinGroup(socket, p.Addr().(*net.TCPAddr))
		if kept == nil {
			return err
		}
		keep(address, kept)
	}
	// Every time, because another process that had the port takes the program with it when it leaves.
	return steerToFirst(keptSockets[address].control)
}

func keep(address string, kept *keptSocket) {
	keptSockets[address] = kept
	go acceptClients(kept.duplicate, nil)
	go acceptClients(kept.control, nil)
}

// socketOf looks inside Caddy's listener, whose type is not exported.
func socketOf(listener net.Listener) (syscall.Conn, error) {
	var inner any = listener
	if outer := reflect.ValueOf(listener); outer.Kind() == reflect.Struct && outer.FieldByName("Listener").IsValid() {
		inner = outer.FieldByName("Listener").Interface()
	}
	socket, ok := inner.(syscall.Conn)
	if !ok {
		return nil, errors.New("this version of Caddy hides its socket; build with the version in ioloop's go.mod")
	}
	return socket, nil
}

// releaseSocket closes what was kept of p's address, unless another active port has that address.
func (p *SharedPort) releaseSocket() {
	activePorts.Lock()
	defer activePorts.Unlock()
	address := p.Addr().String()
	kept := keptSockets[address]
	if kept == nil || slices.ContainsFunc(activePorts.list, func(other *SharedPort) bool { return other != p && other.Addr().String() == address }) {
		return
	}
	delete(keptSockets, address)
	if !isRetired() { // or else the next process has the socket
		_ = stopSteering(kept.control) // the program would stay with the group, and so with a site that has no wrapper
	}
	_, _ = kept.control.Close(), kept.duplicate.Close()
}
