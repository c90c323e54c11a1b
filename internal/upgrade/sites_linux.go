package upgrade

import (
	"crypto/tls"
	"iter"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/internal/sharedport"
	"github.com/caddy-ioloop/ioloop/internal/sockfd"
)

// Caddy gives no way to reach the sockets of its apps, so a process that retires looks through its own descriptors.

const (
	inheritedHTTP3 = "fdgram/"
	// goAwayTime lets HTTP/3 tell its clients to reconnect, which Caddy does in the background.
	goAwayTime = 100 * time.Millisecond
)

func eachDescriptor(yield func(fd int) bool) {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && !yield(fd) {
			return
		}
	}
}

// An addressSet holds ports and the paths of Unix sockets.
type addressSet map[any]bool

func portOrPath(fd int) any {
	switch address, _ := unix.Getsockname(fd); address := address.(type) {
	case *unix.SockaddrInet4:
		return address.Port
	case *unix.SockaddrInet6:
		return address.Port
	case *unix.SockaddrUnix:
		return address.Name
	}
	return nil
}

func listeningAddresses() addressSet {
	found := addressSet{}
	for fd := range eachDescriptor {
		if sockfd.Option(fd, unix.SO_ACCEPTCONN) != 0 {
			found[portOrPath(fd)] = true
		}
	}
	return found
}

// clientsOf yields the open connections that were accepted on those addresses.
func clientsOf(listeners addressSet) iter.Seq[int] {
	return func(yield func(fd int) bool) {
		for fd := range eachDescriptor {
			isConn := sockfd.Option(fd, unix.SO_TYPE) == unix.SOCK_STREAM && sockfd.Option(fd, unix.SO_ACCEPTCONN) == 0
			if isConn && listeners[portOrPath(fd)] && !yield(fd) {
				return
			}
		}
	}
}

func hasClientOf(listeners addressSet) bool {
	for range clientsOf(listeners) {
		return true
	}
	return false
}

// leaveHTTP3 leaves the clients of the sites' HTTP/3 sockets, such as udp/:443, to the next process.
// Caddy keeps reading one until its last connection ends.
func leaveHTTP3(sockets []string, log *zap.Logger) {
	var bound []server.Address
	for _, socket := range sockets {
		if number, inherited := strings.CutPrefix(socket, inheritedHTTP3); inherited {
			closeInheritedHTTP3(number, log)
			continue
		}
		addresses, _ := server.ParseAddresses(socket)
		bound = append(bound, addresses...)
	}
	if len(bound) == 0 {
		return
	}
	for fd := range eachDescriptor {
		if sockfd.Option(fd, unix.SO_PROTOCOL) == unix.IPPROTO_UDP && !sockfd.IsInherited(fd) {
			leaveGroup(fd, bound)
		}
	}
}

// leaveGroup takes a socket out of its SO_REUSEPORT group, if it is bound to one of the addresses.
// The kernel passes over a socket that is connected, here to itself.
func leaveGroup(fd int, addresses []server.Address) {
	held, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) // or its number might be reused meanwhile
	if err != nil {
		return
	}
	defer unix.Close(held)
	own, _ := unix.Getsockname(held)
	var local netip.AddrPort
	switch own := own.(type) {
	case *unix.SockaddrInet4:
		local = netip.AddrPortFrom(netip.AddrFrom4(own.Addr), uint16(own.Port))
	case *unix.SockaddrInet6:
		local = netip.AddrPortFrom(netip.AddrFrom16(own.Addr), uint16(own.Port))
	}
	isBound := func(a server.Address) bool { return a.Binds(local) }
	if sockfd.Option(held, unix.SO_PROTOCOL) == unix.IPPROTO_UDP && slices.ContainsFunc(addresses, isBound) {
		_ = unix.Connect(held, own)
	}
}

// closeInheritedHTTP3 ends HTTP/3 on a socket that the next process has too, since each would get some of every client's datagrams.
func closeInheritedHTTP3(number string, log *zap.Logger) {
	if !sharedport.HTTP3IsOpen(inheritedHTTP3 + number) {
		return
	}
	time.Sleep(goAwayTime)
	address := caddy.NetworkAddress{Network: "fdgram", Host: number}
	refuse := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return nil, ErrUnderWay }}
	shared, err := address.ListenQUIC(caddy.ActiveContext(), 0, net.ListenConfig{}, refuse, nil, nil) // gives the open listener
	if listener, ok := shared.(caddy.Destructor); ok {
		_ = listener.Destruct()
	} else {
		log.Error("HTTP/3 loses datagrams until the old process exits", zap.String("descriptor", number), zap.Error(err))
	}
}

// endClientsOf ends the connections that outlast the drain, as an exit would: the first process does not exit.
func endClientsOf(listeners addressSet) {
	for fd := range clientsOf(listeners) {
		_ = unix.Shutdown(fd, unix.SHUT_RDWR)
	}
}
