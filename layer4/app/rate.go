package app

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// A Rate limits new connections.
type Rate struct {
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
func rateOption(into **Rate) directive.Option {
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
		*into = &Rate{Connections: n, Per: caddy.Duration(per)}
		if len(line.Args) == 2 {
			if (*into).Burst, err = strconv.Atoi(line.Args[1]); err != nil || (*into).Burst <= 0 {
				return line.Errorf("the burst %q is not a whole number above 0; write for example %s %s 200", line.Args[1], line.Name, line.Args[0])
			}
		}
		return line.NoBlock()
	})
}

// compile returns the zero rate for nil.
func (r *Rate) compile(option string) (limits.Rate, error) {
	if r == nil {
		return limits.Rate{}, nil
	}
	if r.Connections <= 0 || r.Per < 0 || r.Burst < 0 {
		return limits.Rate{}, fmt.Errorf(`%s needs numbers above 0; write for example {"connections": 100, "per": "1s"}`, option)
	}
	per := cmp.Or(time.Duration(r.Per), time.Second)
	rate := limits.Rate{Interval: max(per/time.Duration(r.Connections), 1), Burst: cmp.Or(r.Burst, r.Connections)}
	if int64(rate.Burst) > math.MaxInt64/2/int64(rate.Interval) {
		return rate, fmt.Errorf("%s: a burst of %d would take over a century to earn; write a smaller one", option, rate.Burst)
	}
	return rate, nil
}
