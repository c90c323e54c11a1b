package caddycompat

import (
	"net"
	"reflect"
)

// Socket returns the connection that a site's listener accepted, from under those of its wrappers.
// Caddy's own have private types, which embed a net.Conn, as most others do.
func Socket(conn net.Conn) net.Conn {
	for {
		switch wrapper := conn.(type) {
		case interface{ NetConn() net.Conn }: // TLS
			conn = wrapper.NetConn()
		case interface{ Raw() net.Conn }: // the PROXY protocol
			conn = wrapper.Raw()
		default:
			inner := embeddedConn(conn)
			if inner == nil {
				return conn
			}
			conn = inner
		}
	}
}

func embeddedConn(conn net.Conn) net.Conn {
	v := field(conn, "Conn")
	if !v.IsValid() || !v.CanInterface() {
		return nil
	}
	inner, _ := reflect.TypeAssert[net.Conn](v)
	return inner
}
