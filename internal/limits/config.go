package limits

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// A Config is the options that a server and the handler limit both have.
type Config struct {
	// MaxConnections is how many connections may be open at once. One more is refused,
	// unless it can take the place of a server's UDP session. Default: off.
	MaxConnections int `json:"max_connections,omitempty"`

	// MaxConnectionsPerIP is the same for each client address, or IPv6 /64. Default: off.
	MaxConnectionsPerIP int `json:"max_connections_per_ip,omitempty"`

	// MaxConnectionRate limits new connections. One too many is refused. Default: off.
	MaxConnectionRate *RateConfig `json:"max_connection_rate,omitempty"`

	// MaxConnectionRatePerIP is the same for each client address, or IPv6 /64. Default: off.
	MaxConnectionRatePerIP *RateConfig `json:"max_connection_rate_per_ip,omitempty"`

	// BanFor is how long this limit goes on refusing an address that has gone over
	// MaxConnectionRatePerIP. It never applies to UDP or to a load balancer's own address. Default: off.
	BanFor caddy.Duration `json:"ban_for,omitempty"`
}

// Options are a Config that has been checked. Zero is no limit.
type Options struct {
	MaxConnections, MaxConnectionsPerIP int64
	Rate, RatePerIP                     Rate
	BanFor                              time.Duration
}

// longestBan keeps a ban's end within what the clock can count.
const longestBan = 100 * 365 * 24 * time.Hour

// CaddyfileOptions returns the lines that set c.
func (c *Config) CaddyfileOptions() directive.Options {
	return directive.Options{
		"max_connections":            directive.OrOff(directive.Count(&c.MaxConnections)),
		"max_connections_per_ip":     directive.OrOff(directive.Count(&c.MaxConnectionsPerIP)),
		"max_connection_rate":        rateOption(&c.MaxConnectionRate),
		"max_connection_rate_per_ip": rateOption(&c.MaxConnectionRatePerIP),
		"ban_for":                    directive.OrOff(directive.Duration(&c.BanFor)),
	}
}

// Compile checks c.
func (c *Config) Compile() (Options, error) {
	switch {
	case c.MaxConnections < 0:
		return Options{}, errors.New("max_connections is negative; write for example 10000")
	case c.MaxConnectionsPerIP < 0:
		return Options{}, errors.New("max_connections_per_ip is negative; write for example 100")
	case c.BanFor < 0:
		return Options{}, errors.New("ban_for is negative; write for example 10m")
	case c.BanFor > 0 && c.MaxConnectionRatePerIP == nil:
		return Options{}, errors.New("ban_for bans an address that goes over its rate; add for example max_connection_rate_per_ip 10/m")
	}
	rate, rateErr := c.MaxConnectionRate.compile("max_connection_rate")
	ratePerIP, ratePerIPErr := c.MaxConnectionRatePerIP.compile("max_connection_rate_per_ip")
	return Options{
		MaxConnections: int64(c.MaxConnections), MaxConnectionsPerIP: int64(c.MaxConnectionsPerIP),
		Rate: rate, RatePerIP: ratePerIP, BanFor: min(time.Duration(c.BanFor), longestBan),
	}, cmp.Or(rateErr, ratePerIPErr)
}

// A RateConfig limits new connections.
type RateConfig struct {
	// Connections is how many may come in each Per.
	Connections int `json:"connections,omitempty"`

	// Per is the time that Connections is for. Default: 1s.
	Per caddy.Duration `json:"per,omitempty"`

	// Burst is how many may come at once. Default: Connections.
	Burst int `json:"burst,omitempty"`
}

var rateUnits = map[string]time.Duration{
	"s": time.Second, "sec": time.Second, "second": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hour": time.Hour,
}

// rateOption reads `<n>/<s|m|h> [<burst>]`, or off.
func rateOption(into **RateConfig) directive.Option {
	return directive.OrOff(func(line directive.Line) error {
		if len(line.Args) == 0 || len(line.Args) > 2 {
			return line.Errorf("takes a rate, and perhaps a burst; write for example %s 100/s 200", line.Name)
		}
		count, unit, _ := strings.Cut(line.Args[0], "/")
		n, err := strconv.Atoi(count)
		per, known := rateUnits[strings.ToLower(unit)]
		if err != nil || n <= 0 || !known {
			return line.Errorf("%q is not a rate; write a whole number and /s, /m or /h, for example 100/s", line.Args[0])
		}
		*into = &RateConfig{Connections: n, Per: caddy.Duration(per)}
		if len(line.Args) == 2 {
			(*into).Burst, err = strconv.Atoi(line.Args[1])
			if err != nil || (*into).Burst <= 0 {
				return line.Errorf("the burst %q is not a whole number above 0; write for example %s %s 200", line.Args[1], line.Name, line.Args[0])
			}
		}
		return line.NoBlock()
	})
}

// compile returns the zero rate for nil.
func (r *RateConfig) compile(option string) (Rate, error) {
	if r == nil {
		return Rate{}, nil
	}
	if r.Connections <= 0 || r.Per < 0 || r.Burst < 0 {
		return Rate{}, fmt.Errorf(`%s needs numbers above 0; write for example {"connections": 100, "per": "1s"}`, option)
	}
	per := cmp.Or(time.Duration(r.Per), time.Second)
	rate := Rate{Interval: max(per/time.Duration(r.Connections), 1), Burst: cmp.Or(r.Burst, r.Connections)}
	if int64(rate.Burst) > math.MaxInt64/2/int64(rate.Interval) {
		return rate, fmt.Errorf("%s: a burst of %d would take over a century to earn; write a smaller one", option, rate.Burst)
	}
	return rate, nil
}
