package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"time"
)

// A limitScenario is what a server is defended with.
type limitScenario struct {
	RatePerIP    int  // connections in a second
	List, Bans   bool // a million ranges that hold no client, in a remote_ip_list or as bans
	Handler      bool // a limit with all its options, which nobody reaches
	ClientBanned bool
	applied      bool
}

var (
	cpuPerLimitedConnection = method{unit: cpuPerConnection.unit, measure: measureLimitedVisits}
	connectBesideFlood      = method{unit: "µs, median", measure: measureBesideFlood}

	visiting = scenario{Service: proxy, Clients: 16, Size: 64}
)

var limitWorkloads = []workload{
	{
		name: "limits/rate", title: "A limit on each address's rate", method: cpuPerLimitedConnection,
		scenario: visiting, own: "ioloop-rated", targets: []target{{"ioloop", within(3)}},
	}, {
		name: "limits/handler", title: "The handler limit, with all its options", method: cpuPerLimitedConnection,
		scenario: visiting, own: "ioloop-limited", targets: []target{{"ioloop", within(3)}},
	}, {
		name: "limits/list", title: "A remote_ip_list of a million ranges", method: cpuPerLimitedConnection,
		scenario: visiting, own: "ioloop-listed", targets: []target{{"ioloop", within(3)}},
	}, {
		name: "limits/bans", title: "A million bans", method: cpuPerLimitedConnection,
		scenario: visiting, own: "ioloop-bans", targets: []target{{"ioloop", within(3)}},
	}, {
		name: "limits/refused", title: "Refusing a banned client", method: cpuPerLimitedConnection,
		scenario: visiting, own: "ioloop-refusing", targets: []target{{"ioloop", 2}},
	}, {
		name: "limits/flood", title: "A new connection, beside a flood at ten times its limit", method: connectBesideFlood,
		scenario: scenario{Service: proxy, Size: 64, Limits: limitScenario{RatePerIP: 500}}, ceiling: 1000,
	},
}

// millionRanges are /28s of 240.0.0.0/4, with a gap after each so that they cannot be merged.
func millionRanges(format string) (text []byte) {
	for i := range 1_000_000 {
		text = fmt.Appendf(text, format, fmt.Sprintf("%d.%d.%d.%d/28", 240+i>>19, i>>11&255, i>>3&255, i&7<<5))
	}
	return text
}

// RangeList writes the file for remote_ip_list, and returns its path.
func (r *rig) RangeList() (string, error) {
	return r.path("ranges"), os.WriteFile(r.path("ranges"), millionRanges("%s\n"), 0o600)
}

// applyBans bans what the scenario says, the first time that it is called.
func (r *rig) applyBans() error {
	ranges := []byte(`"` + r.Host + `"`)
	switch {
	case r.Limits.Bans:
		ranges = millionRanges(`,"%s"`)[1:]
	case !r.Limits.ClientBanned || r.Limits.applied:
		return nil
	}
	r.Limits.Bans, r.Limits.applied = false, true
	response, err := http.Post("http://"+r.Admin+"/ioloop/bans", "application/json", bytes.NewReader(fmt.Appendf(nil, `{"ranges": [%s]}`, ranges)))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("banning: %s: %w", response.Status, errors.ErrUnsupported)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

func measureLimitedVisits(r *rig, _ *crowd, d time.Duration) (float64, error) {
	if err := r.applyBans(); err != nil {
		return 0, err
	}
	visits := r.visits()
	if visit := visits.work; r.Limits.ClientBanned {
		visits.work = func(i int) error {
			if visit(i) == nil {
				return errors.New("a banned client was served")
			}
			return nil
		}
	}
	return r.cpu().perUnit(visits, d)
}

// measureBesideFlood times a client that keeps within the limit. It fails if one of its visits does.
func measureBesideFlood(r *rig, _ *crowd, d time.Duration) (float64, error) {
	ctx, stop := context.WithTimeout(context.Background(), max(d, time.Second))
	defer stop()
	flooded := make(chan error)
	go func() { flooded <- r.flood(ctx, 10*r.Limits.RatePerIP) }()

	var times []time.Duration
	var err error
	for visit := r.visits().work; ctx.Err() == nil && err == nil; time.Sleep(2 * time.Second / time.Duration(r.Limits.RatePerIP)) {
		start := time.Now()
		err = visit(0)
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return percentile(times, 50), cmp.Or(<-flooded, err)
}

// flood connects from another address, so many times a second.
func (r *rig) flood(ctx context.Context, rate int) error {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}, KeepAlive: -1}
	start, made := time.Now(), 0
	for ; ctx.Err() == nil; made++ {
		time.Sleep(time.Until(start.Add(time.Duration(made) * time.Second / time.Duration(rate))))
		if conn, err := dialer.Dial("tcp", r.Listen); err == nil {
			(&client{socket: conn.(*net.TCPConn)}).abort()
		}
	}
	if reached := float64(made) / time.Since(start).Seconds(); reached < 0.9*float64(rate) {
		return fmt.Errorf("the flood reached only %.0f connections a second", reached)
	}
	return nil
}
