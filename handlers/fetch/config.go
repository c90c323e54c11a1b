// Package fetch is the handler fetch, which answers each line from a client with an HTTP request's result.
package fetch

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/httpservice"
)

const (
	replyFramed = "framed"
	replyBody   = "body"

	defaultTimeout  = 20 * time.Second
	defaultMaxBody  = 100 << 20
	defaultMaxLine  = 8 << 10
	maxMaxLine      = 1 << 30
	defaultPipeline = 16
)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler makes one HTTP request for each line from the client, which is the
// placeholder {l4.line}, and replies in the order of the lines. Without that
// placeholder it makes one request, replies and closes. The default timeout is 20s.
type Handler struct {
	httpservice.Config

	// Method is the requests' method. Default: GET.
	Method string `json:"method,omitempty"`

	// Body is the requests' body. A placeholder may be all of it, or else be inside a
	// JSON string or a form's value, as the header Content-Type says.
	Body string `json:"body,omitempty"`

	// MaxBody is the size of the largest response body. Default: 100 MiB.
	MaxBody int64 `json:"max_body,omitempty"`

	// MaxLine is the length of the longest line, without its ending. Default: 8 KiB.
	MaxLine int `json:"max_line,omitempty"`

	// Pipeline is how many requests one client may have in flight. Default: 16 for GET and HEAD, otherwise 1.
	Pipeline int `json:"pipeline,omitempty"`

	// Reply is "framed", the default: `<status> <length>\n<body>\n`. Or "body": the bare
	// body of a 2xx response, and for anything else a reset.
	Reply string `json:"reply,omitempty"`

	service    *httpservice.Service
	storage    *storage
	framed     bool
	repeatable bool // a request changes nothing, so it may be sent again
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.fetch", New: func() caddy.Module { return new(Handler) }}
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	h.storage = root.Get(root.Of(ctx), newStorage)
	h.Method, err = layer4.ExpandGlobals(h.Method)
	if err != nil {
		return fmt.Errorf("method: %w", err)
	}
	h.Method, h.Reply = strings.ToUpper(cmp.Or(h.Method, http.MethodGet)), cmp.Or(h.Reply, replyFramed)
	h.MaxBody, h.framed = cmp.Or(h.MaxBody, defaultMaxBody), h.Reply == replyFramed
	switch {
	case !h.framed && h.Reply != replyBody:
		return fmt.Errorf("reply is %q; write %s or %s", h.Reply, replyFramed, replyBody)
	case h.MaxBody < 0 || h.Pipeline < 0:
		return errors.New("max_body or pipeline is negative; write a number above 0")
	case h.MaxLine < 0 || h.MaxLine > maxMaxLine:
		return fmt.Errorf("max_line is %d; write a size from 1 to 1GiB", h.MaxLine)
	}

	h.service, err = h.Config.Provision(ctx, httpservice.Use{
		Handler:   "fetch",
		Request:   httpclient.Request{Method: h.Method, Timeout: defaultTimeout, MaxBody: h.MaxBody, SameOrigin: true},
		Body:      h.Body,
		Lines:     true,
		MaxQueued: math.MaxInt, // each client's pipeline bounds its share of the queue
	})
	if err != nil {
		return err
	}
	if !h.service.UsesLine() && (h.Pipeline != 0 || h.MaxLine != 0) {
		return errors.New("pipeline and max_line are about lines, and the request has no {l4.line}; add that, or remove them")
	}
	h.repeatable = h.Method == http.MethodGet || h.Method == http.MethodHead
	if h.repeatable {
		h.Pipeline = cmp.Or(h.Pipeline, defaultPipeline)
	}
	h.Pipeline, h.MaxLine = cmp.Or(h.Pipeline, 1), cmp.Or(h.MaxLine, defaultMaxLine)
	return nil
}

func (h *Handler) timeout() time.Duration { return cmp.Or(time.Duration(h.Timeout), defaultTimeout) }

// Cleanup implements caddy.CleanerUpper.
func (h *Handler) Cleanup() error {
	h.service.Retire()
	return nil
}

// UnmarshalCaddyfile reads:
//
//	fetch <url> {
//		method <name>
//		header <name> <value>
//		body <text>
//		timeout <duration>
//		max_body <size>
//		max_line <size>
//		pipeline <n>
//		reply framed|body
//		tls_...
//	}
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return h.ReadCaddyfile(directive.Read(d), directive.Options{
		"method":   directive.String(&h.Method),
		"body":     directive.String(&h.Body),
		"max_body": directive.Size(&h.MaxBody),
		"max_line": directive.Size(&h.MaxLine),
		"pipeline": directive.Count(&h.Pipeline),
		"reply":    directive.Choice(&h.Reply, replyFramed, replyBody),
	})
}

var (
	_ layer4.Handler        = (*Handler)(nil)
	_ layer4.Terminal       = (*Handler)(nil)
	_ caddy.Provisioner     = (*Handler)(nil)
	_ caddy.CleanerUpper    = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Handler)(nil)
)
