//go:build linux

package wrapper_test

import (
	"net"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func (s *sharedSite) servesUDP() bool {
	socket, err := net.ListenPacket("udp", s.addr)
	if err == nil {
		socket.Close()
	}
	return err != nil
}

func TestHTTP3IsOffWhereItWouldGetPastTheWrappersRules(t *testing.T) {
	t.Parallel()
	site := startSharedTLSSite(t, echoForSSH, "respond ok")
	for routes, wantHTTP3 := range map[string]bool{
		"@a remote_ip 127.0.0.2\nroute @a {\nclose\n}":                              false,
		"@a not remote_ip 127.0.0.1\nroute @a {\necho\n}":                           false,
		"@a tls sni secret.test\nroute @a {\nclose\n}":                              false,
		"@a tls remote_ip 127.0.0.2\nroute @a {\necho\n}":                           false,
		"@a vars {l4.conn.remote_ip} 127.0.0.2\nroute @a {\necho\n}":                false,
		"route {\nlookup http://127.0.0.1:1/\n}":                                    false,
		"@a tls\nroute @a {\nsubroute {\n@b tls alpn x\nroute @b {\nclose\n}\n}\n}": false,
		"@a not {\nnot remote_ip 127.0.0.2\nnot ssh\n}\nroute @a {\nclose\n}":       false,

		echoForSSH: true,
		"@a tls sni other.test\nroute @a {\necho\n}":              true,
		"@a {\nssh\nremote_ip 127.0.0.2\n}\nroute @a {\nclose\n}": true,
		"@a ssh\nroute @a {\nlookup http://127.0.0.1:1/\necho\n}": true,
	} {
		logged := len(site.Logs("HTTP/3 is off"))
		site.Reload(site.config(routes, "respond ok"))
		harness.Eventually(t, "HTTP/3 to follow the routes "+routes, func() bool {
			return site.servesUDP() == wantHTTP3 && (len(site.Logs("HTTP/3 is off")) == logged) == wantHTTP3
		})
	}
}
