// Package admin is what an operator uses on a running Caddy: the endpoints under
// /ioloop/ in its admin API, and the `caddy ioloop` commands that call them.
package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/admin/internal/orders"
	"github.com/caddy-ioloop/ioloop/handlers/lookup"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/internal/upgrade"
	"github.com/caddy-ioloop/ioloop/layer4"
)

const (
	statusPath      = "/ioloop/status"
	connectionsPath = "/ioloop/connections"
	upstreamsPath   = "/ioloop/upstreams"
	drainPath       = "/ioloop/upstreams/drain"
	readyPath       = "/ioloop/upstreams/ready"
	weightPath      = "/ioloop/upstreams/weight"
	lookupsPath     = "/ioloop/lookups"

	maxRequestBody = 32 << 20 // a million ranges
)

func init() { caddy.RegisterModule(api{}) }

// api is loaded with every config, even one without the app, whose open connections may still be there.
type api struct{}

// CaddyModule implements caddy.Module.
func (api) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api.ioloop", New: func() caddy.Module { return new(api) }}
}

// Provision keeps the metrics there after a failed reload, when the endpoint serves the failed config's registry.
// It is also the first of a config's modules to load, and so where an upgrade refuses reloads.
func (api) Provision(ctx caddy.Context) error {
	return errors.Join(upgrade.Of(root.Process()).CheckReload(ctx), layer4.Host{}.ExposeMetrics(ctx))
}

// Routes implements caddy.AdminRouter.
func (api) Routes() []caddy.AdminRoute {
	routes := byPattern([]apiRoute{
		route(http.MethodPost, upgradePath, postUpgrade),
		route(http.MethodGet, topPath, getTop),
		route(http.MethodGet, bansPath, listBans),
		route(http.MethodPost, bansPath, addBans),
		route(http.MethodDelete, bansPath, removeBans),
		route(http.MethodDelete, connectionsPath, closeConnections),
		route(http.MethodGet, statusPath, getStatus),
		route(http.MethodGet, connectionsPath, listConnections),
		route(http.MethodDelete, connectionsPath+"/{id}", closeConnection),
		route(http.MethodGet, upstreamsPath, listUpstreams),
		route(http.MethodGet, drainPath, getDrainProgress),
		route(http.MethodPost, drainPath, orderEndpoint(orders.Desk.Drain, true)),
		route(http.MethodPost, readyPath, orderEndpoint(orders.Desk.Ready, false)),
		route(http.MethodPost, weightPath, setWeight),
		route(http.MethodDelete, weightPath, orderEndpoint(orders.Desk.ResetWeight, false)),
		route(http.MethodDelete, lookupsPath, purgeLookups),
	})
	return append(routes, caddy.AdminRoute{Pattern: tracePath, Handler: caddy.AdminHandlerFunc(serveTrace)})
}

// An endpoint returns what to answer with, as JSON.
type endpoint func(*http.Request) (any, error)

type apiRoute struct {
	method, pattern string
	serve           endpoint
}

func route(method, pattern string, serve endpoint) apiRoute { return apiRoute{method, pattern, serve} }

func byPattern(routes []apiRoute) (grouped []caddy.AdminRoute) {
	patterns := map[string]methods{}
	for _, r := range routes {
		if patterns[r.pattern] == nil {
			patterns[r.pattern] = methods{}
			grouped = append(grouped, caddy.AdminRoute{Pattern: r.pattern, Handler: patterns[r.pattern]})
		}
		patterns[r.pattern][r.method] = r.serve
	}
	return grouped
}

// methods are the endpoints of one path.
type methods map[string]endpoint

func (m methods) ServeHTTP(w http.ResponseWriter, r *http.Request) error {
	serve := m[r.Method]
	if serve == nil {
		allowed := strings.Join(slices.Sorted(maps.Keys(m)), ", ")
		w.Header().Set("Allow", allowed)
		return refusal(http.StatusMethodNotAllowed, fmt.Errorf("this path takes %s, not %s", allowed, r.Method))
	}
	upgrader := upgrade.Of(root.Process())
	if !upgrader.UnderWay() {
		server.Of(root.Process()).ActivateCurrent() // a command right after the start must find every pool
	} else if r.Method != http.MethodGet {
		return refusal(http.StatusConflict, upgrade.ErrUnderWay)
	}
	answer, err := serve(r)
	if r.Method == http.MethodGet && upgrader.Retired() { // its answer would lack other processes' connections
		return refusal(http.StatusConflict, upgrade.ErrUnderWay)
	}
	if err != nil {
		return err
	}
	warnIfUnshared(w, r)
	w.Header().Set("Content-Type", "application/json")
	if long, ok := answer.(streamed); ok {
		return long.stream(w)
	}
	encoded, err := json.Marshal(answer)
	if err != nil {
		return err
	}
	_, err = w.Write(append(asciiJSON(encoded), '\n'))
	return err
}

// readBody reports whether the request's body is JSON that fits into.
func readBody(r *http.Request, into any) bool {
	body := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxRequestBody))
	body.DisallowUnknownFields()
	return body.Decode(into) == nil
}

func refusal(status int, err error) error { return caddy.APIError{HTTPStatus: status, Err: err} }

// asciiJSON escapes what package json leaves, among which are characters that control a terminal.
func asciiJSON(encoded []byte) []byte {
	escaped := make([]byte, 0, len(encoded)+1)
	for _, char := range string(encoded) {
		if char <= '~' {
			escaped = append(escaped, byte(char))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, char) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}

type closed struct {
	ID uint64 `json:"id"`
}

func closeConnection(r *http.Request) (any, error) {
	id, err := strconv.ParseUint(r.PathValue("id"), 10, 64)
	if err != nil {
		return nil, refusal(http.StatusBadRequest, notAnID(r.PathValue("id")))
	}
	if server.Of(root.Process()).Kill(func(c observe.ConnInfo) bool { return c.ID == id }) == 0 {
		return nil, refusal(http.StatusNotFound, fmt.Errorf("connection %d is not open; caddy ioloop connections lists those that are", id))
	}
	return closed{id}, nil
}

func notAnID(text string) error {
	return fmt.Errorf("%q is not a connection's id; caddy ioloop connections lists them", text)
}

type purged struct {
	Answers int `json:"purged"`
}

func purgeLookups(*http.Request) (any, error) { return purged{lookup.Of(root.Process()).Purge()}, nil }

var (
	_ caddy.AdminRouter = api{}
	_ caddy.Provisioner = api{}
)
