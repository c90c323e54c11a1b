// Package proxywire has the exchanges in which a client asks a SOCKS5 or HTTP proxy to connect. It does no I/O.
package proxywire

import (
	"bytes"
	"encoding/base64"
	"regexp"

	"github.com/caddy-ioloop/ioloop/internal/exchange"
)

// Connect asks an HTTP proxy for a tunnel to host:port (RFC 9110, 9.3.6). The user may be empty.
func Connect(address, user, password string) exchange.Exchange {
	request := "CONNECT " + address + " HTTP/1.1\r\nHost: " + address + "\r\n"
	if user != "" {
		request += "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password)) + "\r\n"
	}
	return exchange.Exchange{{Awaits: "the answer to CONNECT", Send: request + "\r\n", Reply: connectReply}}
}

var statusLine = regexp.MustCompile(`^HTTP/1\.\d ([12])\d\d( |$)`)

// connectReply reads up to the end of a 2xx head, past any interim ones. What follows is the server's, whatever the fields say.
func connectReply(in []byte) (size int, err error) {
	var class byte // of the head that is being read
	for line := range bytes.Lines(in) {
		size += len(line)
		line, whole := bytes.CutSuffix(line, []byte("\n"))
		line = bytes.TrimSuffix(line, []byte("\r"))
		switch {
		case !whole:
		case class == 0:
			status := statusLine.FindSubmatch(line)
			if status == nil {
				return 0, exchange.Unexpected(line)
			}
			class = status[1][0]
		case len(line) == 0 && class == '2':
			return size, nil
		case len(line) == 0:
			class = 0
		}
	}
	return 0, nil
}
