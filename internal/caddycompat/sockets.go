package caddycompat

import (
	"fmt"
	"net"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	_ "unsafe" // for go:linkname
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

// UnixSockets returns the paths, or abstract names, of the Unix sockets that Caddy has bound.
func UnixSockets() (names []string, err error) {
	unixSocketsMu.Lock()
	defer unixSocketsMu.Unlock()
	if unixSockets == nil {
		return nil, hidden("its Unix sockets")
	}
	for key := range unixSockets {
		_, name, _ := strings.Cut(key, "/")
		names = append(names, name)
	}
	return names, nil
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
