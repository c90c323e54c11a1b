package caddycompat

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	_ "unsafe" // for go:linkname

	"github.com/caddyserver/caddy/v2"
)

// SocketOf returns the socket inside a listener of Caddy's.
func SocketOf(listener net.Listener) (syscall.Conn, error) {
	var inner any = listener
	if wrapped := field(listener, "Listener"); wrapped.IsValid() {
		inner = wrapped.Interface()
	}
	socket, ok := inner.(syscall.Conn)
	if !ok {
		return nil, hidden("its listening socket")
	}
	return socket, nil
}

// UDPSocketOf returns the socket inside one of Caddy's, and its address as Caddy spells it, such as udp/:443.
func UDPSocketOf(opened net.PacketConn) (*net.UDPConn, string, error) {
	wrapper, unwraps := opened.(interface{ Unwrap() net.PacketConn })
	address := field(opened, "lnKey")
	if !unwraps || address.Kind() != reflect.String {
		return nil, "", hidden("its UDP socket")
	}
	socket, ok := wrapper.Unwrap().(*net.UDPConn)
	if !ok {
		return nil, "", fmt.Errorf("%s is not a UDP address", address)
	}
	return socket, address.String(), nil
}

var (
	//go:linkname unixSocketsMu github.com/caddyserver/caddy/v2.unixSocketsMu
	unixSocketsMu sync.Mutex
	//go:linkname unixSockets github.com/caddyserver/caddy/v2.unixSockets
	unixSockets map[string]interface{ File() (*os.File, error) }
)

// A UnixSocket is one that Caddy has bound. Close closes its latest copy.
type UnixSocket struct {
	io.Closer
	Key  string // its network, a slash and its Name
	Name string // a path, or an abstract name
}

// UnixSockets returns all that are open.
func UnixSockets() (all []UnixSocket, err error) {
	unixSocketsMu.Lock()
	defer unixSocketsMu.Unlock()
	if unixSockets == nil {
		return nil, hidden("its Unix sockets")
	}
	for key, socket := range unixSockets {
		closer, ok := socket.(io.Closer)
		if !ok {
			return nil, hidden("how to close a Unix socket")
		}
		_, name, _ := strings.Cut(key, "/")
		all = append(all, UnixSocket{closer, key, name})
	}
	return all, nil
}

// AdoptUnixSocket gives Caddy a socket that another process has bound, which a config then gets as in a reload.
// It closes the file. Held counts as one of the socket's users until it is closed.
func AdoptUnixSocket(key string, file *os.File) (held io.Closer, err error) {
	defer file.Close()
	// Only Caddy can make a value of its own type. So it binds a stand-in, whose socket and key are then replaced.
	network, _, _ := strings.Cut(key, "/")
	standIn := caddy.NetworkAddress{Network: network, Host: "@" + rand.Text()}
	opened, err := standIn.Listen(context.Background(), 0, net.ListenConfig{})
	if err != nil {
		return nil, err
	}
	unixSocketsMu.Lock()
	defer unixSocketsMu.Unlock()
	socket := unixSockets[network+"/"+standIn.Host]
	ownKey := pointerTo[string](socket, "mapKey")
	if ownKey == nil {
		return nil, hidden("its Unix sockets")
	}
	if network == "unixgram" {
		err = replaceSocket(pointerTo[*net.UnixConn](socket, "UnixConn"), net.FilePacketConn, file)
	} else {
		err = replaceSocket(pointerTo[*net.UnixListener](socket, "UnixListener"), net.FileListener, file)
	}
	if err != nil {
		return nil, err
	}
	delete(unixSockets, *ownKey)
	unixSockets[key], *ownKey = socket, key
	return opened.(io.Closer), nil
}

func replaceSocket[Socket, Opened io.Closer](socket *Socket, open func(*os.File) (Opened, error), file *os.File) error {
	if socket == nil {
		return hidden("its Unix sockets")
	}
	opened, err := open(file)
	if err != nil {
		return err
	}
	_ = (*socket).Close()
	*socket = any(opened).(Socket)
	return nil
}

// KeepSocketFiles stops Caddy from ever removing the files of the Unix sockets that it has open.
// It removes one when its count of the socket's users falls to zero.
func KeepSocketFiles() error {
	unixSocketsMu.Lock()
	defer unixSocketsMu.Unlock()
	if unixSockets == nil {
		return hidden("its Unix sockets")
	}
	for _, socket := range unixSockets {
		users := pointerTo[*atomic.Int32](socket, "count")
		if users == nil {
			return hidden("the count of a Unix socket's users")
		}
		(*users).Add(1)
	}
	return nil
}
