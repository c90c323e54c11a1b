//go:build linux

package wrapper_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const closeOneAddress = "@a remote_ip 127.0.0.2\nroute @a {\nclose\n}"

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
		closeOneAddress: false,
		"@a not remote_ip 127.0.0.1\nroute @a {\necho\n}":                           false,
		"@a tls sni secret.test\nroute @a {\nclose\n}":                              false,
		"@a tls remote_ip 127.0.0.2\nroute @a {\necho\n}":                           false,
		"@a vars {l4.conn.remote_ip} 127.0.0.2\nroute @a {\necho\n}":                false,
		"route {\nlookup http://127.0.0.1:1/\n}":                                    false,
		"@a tls\nroute @a {\nsubroute {\n@b tls alpn x\nroute @b {\nclose\n}\n}\n}": false,
		"@a not {\nnot remote_ip 127.0.0.2\nnot ssh\n}\nroute @a {\nclose\n}":       false,
		"@a not tls sni site.test\nroute @a {\nclose\n}":                            false,
		"@a not ssh\nroute @a {\nclose\n}":                                          false,
		"@a not {\ntls\nremote_ip 127.0.0.1\n}\nroute @a {\nclose\n}":               false,
		"route {\n" + throttle + "}":                                                false,

		"@a ssh\nroute @a {\n" + throttle + "}\n":                    true,
		"@a tls sni other.test\nroute @a {\n" + throttle + "echo\n}": true,
		echoForSSH:                         true,
		"@a not tls\nroute @a {\nclose\n}": true,
		"@a {\nnot tls\nnot http\n}\nroute @a {\nclose\n}":        true,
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

// A socket of its own for HTTP/3 is how Caddy takes its ports from systemd.
func TestHTTP3OnAnAddressOfItsOwnFollowsTheWrappersRules(t *testing.T) {
	t.Parallel()
	site := startSharedTLSSite(t, echoForSSH, "respond ok")
	for _, step := range []struct {
		routes    string
		wantHTTP3 bool
	}{
		{"@a local_ip 127.0.0.9\nroute @a {\nproxy tcp/127.0.0.1:1\n}", true},
		{closeOneAddress, false},
	} {
		site.Reload(strings.NewReplacer(
			"servers "+site.addr, "servers",
			"bind 127.0.0.1\n", "bind 127.0.0.1 {\nprotocols h1 h2\n}\nbind udp/127.0.0.1 {\nprotocols h3\n}\n",
		).Replace(site.config(step.routes, "respond ok")))
		harness.Eventually(t, "HTTP/3 to follow the routes "+step.routes, func() bool { return site.servesUDP() == step.wantHTTP3 })
		_, err := site.post("", "")
		harness.Must(t, err)
	}
}

func TestUDPPortOfAWrappedSiteIsFreeExactlyWhenItsHTTP3IsOff(t *testing.T) {
	t.Parallel()
	config := "{\nservers :8443 {\nlistener_wrappers {\nioloop {\n%s\n}\ntls\n}\n}\nioloop {\nudp/:8443 {\necho\n}\n}\n}\na.test:8443 {\nrespond hi\n}\n"
	for range 8 { // Caddy provisions its apps in a random order
		harness.Must(t, harness.Validate(t, fmt.Sprintf(config, closeOneAddress)))
		harness.ExpectError(t, harness.Validate(t, fmt.Sprintf(config, echoForSSH)), "udp/:8443", "HTTP/3")
	}
}
