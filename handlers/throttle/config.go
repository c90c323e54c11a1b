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

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func init() { caddy.RegisterModule(new(Handler)) }

// totals are by route and limit, so that the connections from before a reload and after it share one.
var totals = caddy.NewUsagePool()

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

	read, write direction
	totalKeys   []string
}

// A direction is the limits on reading, or on writing. Either may be nil.
type direction struct {
	each  *limit
	total *bucket
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.throttle", New: func() caddy.Module { return new(Handler) }}
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) error {
	var errs [4]error
	h.read.each, errs[0] = newLimit("read", h.ReadBytesPerSecond, h.ReadBurstSize)
	h.write.each, errs[1] = newLimit("write", h.WriteBytesPerSecond, h.WriteBurstSize)
	h.read.total, errs[2] = h.newTotal(ctx, "total_read", h.TotalReadBytesPerSecond, h.TotalReadBurstSize)
	h.write.total, errs[3] = h.newTotal(ctx, "total_write", h.TotalWriteBytesPerSecond, h.TotalWriteBurstSize)
	switch err := cmp.Or(errs[:]...); {
	case err != nil:
		return err
	case h.Latency < 0:
		return errors.New("latency is negative; write for example 100ms")
	case h.Latency == 0 && h.read == direction{} && h.write == direction{}:
		return errors.New("has no limit; write for example read_bytes_per_second 1MB in its block")
	}
	layer4.Restrict(ctx, layer4.Restriction{What: "throttles clients", Onward: true})
	return nil
}

func newLimit(prefix string, rate float64, burst int) (*limit, error) {
	switch {
	case rate == 0 && burst == 0:
		return nil, nil
	case rate == 0:
		return nil, fmt.Errorf("%s_burst_size needs a rate; add for example %[1]s_bytes_per_second 1MB", prefix)
	case rate < minRate || rate > maxSize || burst < 0 || float64(burst) > rate*maxBurstSeconds:
		return nil, fmt.Errorf("%s_bytes_per_second or %[1]s_burst_size is out of range; write for example 1MB", prefix)
	}
	return &limit{rate: rate, burst: max(cmp.Or(burst, int(rate)), int(math.Ceil(rate/maxWakeups)))}, nil
}

func (h *Handler) newTotal(ctx caddy.Context, prefix string, rate float64, burst int) (*bucket, error) {
	l, err := newLimit(prefix, rate, burst)
	if l == nil {
		return nil, err
	}
	server, route := layer4.PlaceOf(ctx)
	key := fmt.Sprintln(server, route, prefix, *l)
	total, _ := totals.LoadOrStore(key, &bucket{limit: l})
	h.totalKeys = append(h.totalKeys, key)
	return total.(*bucket), nil
}

// Cleanup implements caddy.CleanerUpper.
func (h *Handler) Cleanup() error {
	for _, key := range h.totalKeys {
		_, _ = totals.Delete(key) // a bucket has no destructor to fail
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
