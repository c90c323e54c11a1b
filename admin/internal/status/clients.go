package status

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/caddy-ioloop/ioloop/admin/internal/format"
	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/internal/state"
)

// A Client is an IPv4 address or an IPv6 /64. All but Open and Bans are for the last minute.
type Client struct {
	Client  string   `json:"client"`
	Servers []string `json:"servers,omitempty"`
	Open    int64    `json:"open"`
	New     int64    `json:"new"` // with the refused
	Refused int64    `json:"refused"`
	Bytes   int64    `json:"bytes"`
	Bans    []Ban    `json:"bans,omitempty"`
}

// A Ban is an operator's, which has a Range, or one that ban_for has made at a server or one of its routes.
type Ban struct {
	Range  string    `json:"range,omitempty"`
	Server string    `json:"server,omitempty"`
	Route  string    `json:"route,omitempty"`
	Until  time.Time `json:"until,omitzero"`
}

// DescribeBans says where the client is banned, and for how much longer.
func (c Client) DescribeBans() string {
	var all []string
	for _, b := range c.Bans {
		text := "everywhere"
		if b.Server != "" {
			text = "at " + b.Server
		}
		if b.Route != "" {
			text += " route " + b.Route
		}
		if !b.Until.IsZero() {
			text += ", " + format.Duration(time.Until(b.Until)) + " left"
		}
		all = append(all, text)
	}
	return strings.Join(all, "; ")
}

// TopClients returns the first n by each measure, or for 0 all. It adds the n whose ban_for ends last, since they may have gone quiet.
func TopClients(r *root.Root, n int) []Client {
	all, bans := server.Of(r).Clients(), limits.Of(r).Bans()
	listed := rank(all, n)
	held := map[limits.Key][]Ban{}
	for _, b := range bans {
		held[b.Client] = append(held[b.Client], Ban{Server: b.At.Server, Route: b.At.Route, Until: b.Until})
	}
	slices.SortStableFunc(bans, func(a, b limits.Ban) int { return b.Until.Compare(a.Until) })
	for _, b := range first(bans, n) {
		listed = append(listed, b.Client)
	}

	top, places := []Client{}, map[limits.Key]int{}
	for _, key := range listed {
		if _, again := places[key]; again {
			continue
		}
		c := Client{Client: key.String(), Bans: held[key]}
		if b, banned := state.Of(r).BanOf(key.Range()); banned {
			c.Bans = append(c.Bans, Ban{Range: state.RangeText(b.Range), Until: b.Until})
		}
		places[key] = len(top)
		top = append(top, c)
	}
	for _, use := range all {
		if i, ok := places[use.Client]; ok {
			c := &top[i]
			c.Servers, c.Open, c.New, c.Refused, c.Bytes = use.Servers, use.Open, use.Connections, use.Refused, use.Bytes
		}
	}
	return top
}

// rank returns the leaders by all three measures, then the seconds, and so on.
func rank(all []observe.ClientUse, n int) []limits.Key {
	measures := []func(observe.ClientUse) int64{
		func(c observe.ClientUse) int64 { return c.Connections },
		func(c observe.ClientUse) int64 { return c.Open },
		func(c observe.ClientUse) int64 { return c.Bytes },
	}
	ranks := map[limits.Key]int{}
	for m, measure := range measures {
		slices.SortFunc(all, func(a, b observe.ClientUse) int {
			return cmp.Or(cmp.Compare(measure(b), measure(a)), cmp.Compare(a.Client, b.Client))
		})
		for i, c := range first(all, n) {
			place := i*len(measures) + m
			best, ranked := ranks[c.Client]
			if measure(c) > 0 && (!ranked || place < best) {
				ranks[c.Client] = place
			}
		}
	}
	return slices.SortedFunc(maps.Keys(ranks), func(a, b limits.Key) int { return ranks[a] - ranks[b] })
}

// first returns n of the items, or for 0 all.
func first[T any](items []T, n int) []T { return items[:min(cmp.Or(n, len(items)), len(items))] }
