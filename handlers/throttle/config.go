// Package throttle is the handler throttle, which limits how fast bytes are read from a client and sent to it.
package throttle

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/dustin/go-humanize"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler limits the bytes that pass, and passes the connection on. A burst is how many
// may pass at once after a pause. By default it is a second's worth, and it is at least a fiftieth of that.
type Handler struct {
	// ReadBytesPerSecond and ReadBurstSize limit what is read from each client.
	ReadBytesPerSecond float64 `json:"read_bytes_per_second,omitempty"`
	ReadBurstSize      int     `json:"read_burst_size,omitempty"`

	// TotalReadBytesPerSecond and TotalReadBurstSize limit what is read from all clients together.
	TotalReadBytesPerSecond float64 `json:"total_read_bytes_per_second,omitempty"`
	TotalReadBurstSize      int     `json:"total_read_burst_size,omitempty"`

	// WriteBytesPerSecond and WriteBurstSize limit what is sent to each client.
	WriteBytesPerSecond float64 `json:"write_bytes_per_second,omitempty"`
	WriteBurstSize      int     `json:"write_burst_size,omitempty"`

	// TotalWriteBytesPerSecond and TotalWriteBurstSize limit what is sent to all clients together.
	TotalWriteBytesPerSecond float64 `json:"total_write_bytes_per_second,omitempty"`
	TotalWriteBurstSize      int     `json:"total_write_burst_size,omitempty"`

	// Latency delays the first read from each client.
	Latency caddy.Duration `json:"latency,omitempty"`

	limits *limits
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.throttle", New: func() caddy.Module { return new(Handler) }}
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) error {
	var (
		set  settings
		errs [4]error
	)
	set.Server, set.Route = layer4.PlaceOf(ctx)
	set.Read, errs[0] = newLimit("read", h.ReadBytesPerSecond, h.ReadBurstSize)
	set.Write, errs[1] = newLimit("write", h.WriteBytesPerSecond, h.WriteBurstSize)
	set.TotalRead, errs[2] = newLimit("total_read", h.TotalReadBytesPerSecond, h.TotalReadBurstSize)
	set.TotalWrite, errs[3] = newLimit("total_write", h.TotalWriteBytesPerSecond, h.TotalWriteBurstSize)
	switch err := cmp.Or(errs[:]...); {
	case err != nil:
		return err
	case h.Latency < 0:
		return errors.New("latency is negative; write for example 100ms")
	case h.Latency == 0 && cmp.Or(set.Read, set.Write, set.TotalRead, set.TotalWrite) == limit{}:
		return errors.New("has no limit; write for example read_bytes_per_second 1MB in its block")
	}
	h.limits = newLimits(root.Of(ctx), set)
	layer4.RestrictOnward(ctx, "throttles clients")
	return nil
}

func newLimit(prefix string, rate float64, burst int) (limit, error) {
	switch {
	case rate == 0 && burst == 0:
		return limit{}, nil
	case rate == 0:
		return limit{}, fmt.Errorf("%s_burst_size needs a rate; add for example %[1]s_bytes_per_second 1MB", prefix)
	case rate < minRate || rate > maxSize || burst < 0 || float64(burst) > rate*maxBurstSeconds:
		return limit{}, fmt.Errorf("%s_bytes_per_second or %[1]s_burst_size is out of range; write for example 1MB", prefix)
	}
	return limit{Rate: rate, Burst: max(cmp.Or(burst, int(rate)), int(math.Ceil(rate/maxWakeups)))}, nil
}

// Cleanup implements caddy.CleanerUpper.
func (h *Handler) Cleanup() error {
	if h.limits != nil {
		h.limits.release()
	}
	return nil
}

// UnmarshalCaddyfile reads:
//
//	throttle {
//		[total_]read_bytes_per_second <size>
//		[total_]read_burst_size <size>
//		[total_]write_bytes_per_second <size>
//		[total_]write_burst_size <size>
//		latency <duration>
//	}
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return directive.Read(d).OnlyOptions(directive.Options{
		"read_bytes_per_second":        rateOption(&h.ReadBytesPerSecond),
		"read_burst_size":              directive.Size(&h.ReadBurstSize),
		"total_read_bytes_per_second":  rateOption(&h.TotalReadBytesPerSecond),
		"total_read_burst_size":        directive.Size(&h.TotalReadBurstSize),
		"write_bytes_per_second":       rateOption(&h.WriteBytesPerSecond),
		"write_burst_size":             directive.Size(&h.WriteBurstSize),
		"total_write_bytes_per_second": rateOption(&h.TotalWriteBytesPerSecond),
		"total_write_burst_size":       directive.Size(&h.TotalWriteBurstSize),
		"latency":                      directive.OrOff(directive.Duration(&h.Latency)),
	})
}

func rateOption(into *float64) directive.Option {
	return directive.OrOff(directive.Value(into, "a number of bytes above 0", "1MB", func(text string) (float64, bool) {
		if rate, err := strconv.ParseFloat(text, 64); err == nil {
			return rate, rate > 0 && rate <= maxSize
		}
		size, err := humanize.ParseBytes(strings.TrimSuffix(text, "/s"))
		return float64(size), err == nil && size > 0
	}))
}

var (
	_ layer4.Handler        = (*Handler)(nil)
	_ layer4.SessionHandler = (*Handler)(nil)
	_ caddy.Provisioner     = (*Handler)(nil)
	_ caddy.CleanerUpper    = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Handler)(nil)
)
