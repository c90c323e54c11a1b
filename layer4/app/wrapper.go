package app

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/internal/sharedport"
)

func init() { caddy.RegisterModule(new(ListenerWrapper)) }

// ListenerWrapper routes the connections of a port that Caddy's sites use. Those
// that a route keeps stay on a loop, and the others go to Caddy's HTTP server.
//
// It must be the first listener wrapper, and on a port with TLS be followed by "tls".
type ListenerWrapper struct {
	// Server has no Listen here: the addresses are the HTTP server's.
	Server

	running   *server.Server
	shared    *sharedport.Ports
	keepAlive net.KeepAliveConfig
	ports     []*sharedport.Port
}

// CaddyModule implements caddy.Module.
func (*ListenerWrapper) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "caddy.listeners." + appID, New: func() caddy.Module { return new(ListenerWrapper) }}
}

// UnmarshalCaddyfile reads:
//
//	ioloop {
//		<what a server's block holds>
//	}
func (w *ListenerWrapper) UnmarshalCaddyfile(d *caddyfile.Dispenser) error { return w.parseWrapper(d) }

// Provision implements caddy.Provisioner.
func (w *ListenerWrapper) Provision(ctx caddy.Context) error {
	host, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if !ok {
		return errors.New("this listener wrapper works only in a server of Caddy's HTTP app")
	}
	if err := w.provisionIn(ctx, host); err != nil {
		return fmt.Errorf("server %s: %w", strings.Join(host.Listen, " "), err)
	}
	return nil
}

func (w *ListenerWrapper) provisionIn(ctx caddy.Context, host *caddyhttp.Server) error {
	if isUnused(host) {
		return nil
	}
	if len(w.Listen) > 0 {
		return errors.New(`the listener wrapper uses the HTTP server's addresses; remove its "listen"`)
	}
	if err := checkWrapperOrder(host); err != nil {
		return err
	}
	var addresses []server.Address
	for _, text := range streamAddresses(host) {
		some, _ := server.ParseAddresses(text) // only for Client.CameInOn, which can do without
		addresses = append(addresses, some...)
	}
	// A wrapper has no Start or Stop, so it borrows the app's, even if the config does not mention the app.
	module, err := ctx.App(appID)
	if err != nil {
		return err
	}
	app := module.(*App)
	app.wrappers = append(app.wrappers, w)
	w.running, err = w.provision(ctx, app, host.Listen, addresses)
	if err != nil {
		return err
	}
	w.shared = sharedport.Of(root.Of(ctx))
	w.running.Sites, w.running.Wraps = w.shared, true
	app.OnActive(func() {
		for _, port := range w.ports {
			port.Activate()
		}
	})
	w.keepAlive = net.KeepAliveConfig{
		Enable: host.KeepAliveInterval >= 0, Interval: time.Duration(host.KeepAliveInterval),
		Idle: time.Duration(host.KeepAliveIdle), Count: host.KeepAliveCount,
	}
	guardHTTP3(ctx, host, w.running.Name, slices.Concat(w.running.TLSRules, w.running.OnwardRules))
	if err := app.checkHTTP3(ctx, host); err != nil {
		return err
	}
	w.shared.KeepSockets()
	return awaitFirstRequests(ctx, w, host)
}

// checkWrapperOrder sees that we get the bare socket: whatever wraps it first may hold some of its bytes.
func checkWrapperOrder(host *caddyhttp.Server) error {
	switch names := wrapperNames(host.ListenerWrappersRaw); {
	case names[0] == "proxy_protocol":
		return errors.New("the listener wrapper proxy_protocol comes before ioloop; remove it, and begin ioloop's block with route { proxy_protocol }")
	case names[0] != appID:
		return fmt.Errorf("the listener wrapper %s comes before ioloop, which needs the bare socket; put ioloop first", names[0])
	case slices.Contains(names[1:], appID):
		return errors.New("ioloop is given twice in listener_wrappers; put all its routes in one block")
	case len(host.TLSConnPolicies) > 0 && !slices.Contains(names, "tls"):
		return errors.New("Caddy would terminate TLS before ioloop sees the connection; add the line tls after ioloop's block in listener_wrappers") //nolint:staticcheck // a proper name
	}
	return nil
}

func wrapperNames(wrappers []json.RawMessage) (names []string) {
	for _, raw := range wrappers {
		var config struct{ Wrapper string }
		_ = json.Unmarshal(raw, &config) // Caddy refuses a wrapper that has no name
		names = append(names, config.Wrapper)
	}
	return names
}

// WrapListener implements caddy.ListenerWrapper.
func (w *ListenerWrapper) WrapListener(listener net.Listener) net.Listener {
	port := w.shared.Share(listener, w.running, w.keepAlive)
	w.ports = append(w.ports, port)
	return port
}

// Cleanup implements caddy.CleanerUpper. Caddy does not close the listeners of every config that fails.
func (w *ListenerWrapper) Cleanup() error {
	for _, port := range w.ports {
		_ = port.Close()
	}
	return nil
}

// stopWrappers is for the drain at exit, which may come before the HTTP app has
// stopped. It reports false if that app's shutdown_delay is to keep the ports open.
func (a *App) stopWrappers() bool {
	for _, w := range a.wrappers {
		http, _ := a.config.Context.AppIfConfigured("http") // a wrapper is part of it
		for _, port := range w.ports {
			if http.(*caddyhttp.App).ShutdownDelay > 0 && !port.Closed() {
				return false
			}
			_ = port.StopAccepting()
		}
	}
	return true
}

var (
	_ caddy.ListenerWrapper = (*ListenerWrapper)(nil)
	_ caddy.Provisioner     = (*ListenerWrapper)(nil)
	_ caddy.CleanerUpper    = (*ListenerWrapper)(nil)
	_ caddyfile.Unmarshaler = (*ListenerWrapper)(nil)
)
