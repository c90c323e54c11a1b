// Package fleet is an example of a plugin for pools. Its source, poll, asks an HTTP
// endpoint for the upstreams, and its policy, fill, keeps as many of them idle as it can.
package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func init() { caddy.RegisterModule(new(Poll)) }

const (
	defaultInterval = 5 * time.Second
	requestTimeout  = 10 * time.Second
	maxAnswer       = 1 << 20
)

// Poll finds upstreams at a URL that answers with a JSON list of addresses.
type Poll struct {
	URL      string         `json:"url,omitempty"`
	Interval caddy.Duration `json:"interval,omitempty"`

	upstream.SourceOptions
}

// CaddyModule implements caddy.Module.
func (*Poll) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.sources.poll", New: func() caddy.Module { return new(Poll) }}
}

// UnmarshalCaddyfile reads: dynamic poll <url> { interval <duration>; <an upstream's options> }
func (p *Poll) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	if len(line.Args) != 1 {
		return line.Errorf("takes one URL; write for example dynamic poll http://registry.internal/app")
	}
	p.URL = line.Args[0]
	return p.ReadOptions(line, directive.Options{"interval": directive.Duration(&p.Interval)})
}

// Validate implements caddy.Validator.
func (p *Poll) Validate() error {
	if p.URL == "" || p.Interval < 0 {
		return errors.New("needs a URL, and an interval above 0")
	}
	return nil
}

// Watch implements upstream.Source.
func (p *Poll) Watch(ctx context.Context, report func([]upstream.Found, error)) {
	go func() {
		for {
			report(p.ask(ctx))
			select {
			case <-time.After(cmp.Or(time.Duration(p.Interval), defaultInterval)):
			case <-ctx.Done():
				return
			}
		}
	}()
}

func (p *Poll) ask(ctx context.Context) ([]upstream.Found, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the status is %d", response.StatusCode)
	}
	var addresses []string
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(&addresses); err != nil {
		return nil, err
	}
	var list []upstream.Found
	for _, address := range addresses {
		list = append(list, upstream.Found{Address: address})
	}
	return list, nil
}

var _ upstream.Source = (*Poll)(nil)
