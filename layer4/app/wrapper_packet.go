package app

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/internal/sharedport"
	"github.com/caddy-ioloop/ioloop/layer4"
)

func init() { caddy.RegisterModule(new(PacketWrapper)) }

// PacketWrapper routes the datagrams of a UDP port that Caddy's sites use for HTTP/3.
// The sessions that a route keeps stay on a loop, and all else goes to the sites.
//
// It must be its server's only packet wrapper.
type PacketWrapper struct {
	// Server has no Listen here: the addresses are those of the HTTP server's HTTP/3.
	Server

	running *server.Server
	shared  *sharedport.Ports
}

// CaddyModule implements caddy.Module.
func (*PacketWrapper) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "caddy.packetconns." + appID, New: func() caddy.Module {
		return &PacketWrapper{Server: Server{networks: layer4.Datagrams}}
	}}
}

// UnmarshalCaddyfile reads:
//
//	ioloop {
//		<what a UDP server's block holds>
//	}
func (w *PacketWrapper) UnmarshalCaddyfile(d *caddyfile.Dispenser) error { return w.parseWrapper(d) }

// Provision implements caddy.Provisioner.
func (w *PacketWrapper) Provision(ctx caddy.Context) error {
	host, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if !ok {
		return errors.New("this packet wrapper works only in a server of Caddy's HTTP app")
	}
	if err := w.provisionIn(ctx, host); err != nil {
		return fmt.Errorf("server %s: %w", strings.Join(host.Listen, " "), err)
	}
	return nil
}

func (w *PacketWrapper) provisionIn(ctx caddy.Context, host *caddyhttp.Server) error {
	if isUnused(host) {
		return nil
	}
	sites, err := ctx.App("http")
	if err != nil {
		return err
	}
	sockets := http3Sockets(sites.(*caddyhttp.App), host)
	if err := w.check(host, sockets); err != nil {
		return err
	}
	w.shared = sharedport.Of(root.Of(ctx))
	var addresses []server.Address
	for _, socket := range sockets {
		some, _ := server.ParseAddresses(socket) // only for Client.CameInOn, which can do without
		addresses = append(addresses, some...)
		if sharedport.HTTP3IsOpen(socket) && !w.shared.CanShareUDP(socket) {
			return fmt.Errorf("HTTP/3 is running on %s without the packet wrapper, and Caddy wraps a socket only when it opens it; "+
				"restart Caddy, or first reload with protocols h1 h2 in the servers block and let the HTTP/3 connections end", socket)
		}
	}
	module, err := ctx.App(appID)
	if err != nil {
		return err
	}
	app := module.(*App)
	app.packetWrappers = append(app.packetWrappers, w)
	w.running, err = w.provision(ctx, app, sockets, addresses)
	if err != nil {
		return err
	}
	w.running.Wraps = true
	if rules := w.running.OnwardRules; len(rules) > 0 {
		return fmt.Errorf("%s, which the packet wrapper cannot do for a client that goes on to the sites; "+
			"end that route with a handler that keeps the session, such as proxy", rules[0])
	}
	app.OnActive(func() { w.shared.ActivateUDP(w.running, sockets) })
	return nil
}

// isUnused is for the server without addresses that a Caddyfile yields beside one whose binds differ in their protocols.
func isUnused(host *caddyhttp.Server) bool { return len(host.Listen) == 0 }

func (w *PacketWrapper) check(host *caddyhttp.Server, sockets []string) error {
	switch {
	case len(w.Listen) > 0:
		return errors.New(`the packet wrapper uses the HTTP server's addresses; remove its "listen"`)
	case len(host.PacketConnWrappersRaw) > 1:
		return errors.New("ioloop needs the bare socket, so it must be alone in packet_conn_wrappers; put all routes in one ioloop block")
	case len(host.TLSConnPolicies) == 0:
		return errors.New("the packet wrapper would never run, because a server without TLS has no HTTP/3; " +
			"give its servers block the address of an HTTPS site, as in servers :443, or move its routes to a udp/ server in the global ioloop block")
	case len(sockets) == 0:
		return errors.New("the packet wrapper would never run, because this server has no HTTP/3 on any address; " +
			"add h3 to its protocols, or move the routes to a udp/ server in the global ioloop block")
	}
	return nil
}

// WrapPacketConn implements caddy.PacketConnWrapper. Caddy calls it only for a socket that no earlier config has open.
func (w *PacketWrapper) WrapPacketConn(socket net.PacketConn) net.PacketConn {
	return w.shared.ShareUDP(socket, w.running)
}

// Cleanup implements caddy.CleanerUpper.
func (w *PacketWrapper) Cleanup() error {
	if w.running != nil {
		w.shared.ReleaseUDP(w.running)
	}
	return nil
}

// stopPacketWrappers is stopWrappers for these.
func (a *App) stopPacketWrappers() bool {
	for _, w := range a.packetWrappers {
		if http, _ := a.config.Context.AppIfConfigured("http"); http.(*caddyhttp.App).ShutdownDelay > 0 {
			return false
		}
		w.shared.EndSessions(w.running)
	}
	return true
}

var (
	_ caddy.PacketConnWrapper = (*PacketWrapper)(nil)
	_ caddy.Provisioner       = (*PacketWrapper)(nil)
	_ caddy.CleanerUpper      = (*PacketWrapper)(nil)
	_ caddyfile.Unmarshaler   = (*PacketWrapper)(nil)
)
