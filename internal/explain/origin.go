package explain

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/caddy-ioloop/ioloop/layer4"
)

// maxListedUpstreams keeps a large pool from burying the rest.
const maxListedUpstreams = 20

// An asker is a handler that would ask or dial other machines.
type asker interface {
	// Upstreams names them for a client. It works in a config that has not been started.
	Upstreams(c *layer4.Client) []string
}

// Admit implements layer4.Origin. It runs only the handlers that may pass the client on, and are not known to dial.
func (v *visit) Admit(next layer4.Handler) bool {
	_, isPrelude := next.(layer4.Prelude)
	asks, isAsker := next.(asker)
	isLast := v.client.Routed() && !isPrelude
	var outcome string
	switch {
	case v.socket.Closed():
		return false
	case isLast:
		outcome = fmt.Sprintf("Stopped at the handler %s, which would be the client's last.", v.last.Text)
	case isAsker:
		outcome = fmt.Sprintf("Stopped at the handler %s, which would ask another machine.", v.last.Text)
	default:
		return true
	}
	if isAsker {
		outcome += "\nUpstreams: " + layer4.Printable(list(asks.Upstreams(v.client)))
	}
	v.stop(outcome)
	return false
}

func list(upstreams []string) string {
	if more := len(upstreams) - maxListedUpstreams; more > 0 {
		return fmt.Sprintf("%s, and %d more", strings.Join(upstreams[:maxListedUpstreams], ", "), more)
	}
	return strings.Join(upstreams, ", ")
}

// Unrouted implements layer4.Origin.
func (v *visit) Unrouted() {
	if v.wrapper && v.client.TLS() == nil {
		v.stop("No route is left, so the client goes to Caddy's sites.")
	} else {
		v.stop("No route is left, so the client is closed with no_route.")
	}
}

// These implement the rest of layer4.Origin, for a server that has no sockets and no limits.

func (v *visit) Socket() layer4.Socket       { return v.socket }
func (v *visit) Server() string              { return v.name }
func (*visit) ListensOn(netip.AddrPort) bool { return false }
func (*visit) ListensOnPath(string) bool     { return false }
func (*visit) AddrsChanged()                 {}

// A sessionVisit is a visit as a layer4.SessionOrigin.
type sessionVisit struct{ *visit }

func (v sessionVisit) AsSession() *layer4.Session { return &v.session }
