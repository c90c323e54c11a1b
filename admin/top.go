package admin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/internal/state"
)

const (
	topPath    = "/ioloop/top"
	defaultTop = 10
)

// A topClient is an IPv4 address or an IPv6 /64. All but Open are for the last minute.
type topClient struct {
	Client  string `json:"client"`
	Open    int64  `json:"open"`
	New     int64  `json:"new"`
	Refused int64  `json:"refused"`
	Bytes   int64  `json:"bytes"`
	// Bans are those that hold the client now.
	Bans []topBan `json:"bans,omitempty"`
}

// A topBan is an operator's, which has a Range, or one that ban_for has made at a server or one of its routes.
type topBan struct {
	Range  string    `json:"range,omitempty"`
	Server string    `json:"server,omitempty"`
	Route  string    `json:"route,omitempty"`
	Until  time.Time `json:"until,omitzero"`
}

func (b topBan) String() string {
	where := "everywhere"
	if b.Server != "" {
		where = "at " + b.Server + textIf(b.Route != "", " route "+b.Route)
	}
	return where + textIf(!b.Until.IsZero(), ", "+duration(time.Until(b.Until).Seconds())+" left")
}

type topList struct {
	Clients []topClient `json:"clients"`
}

var topMeasures = []func(observe.ClientUse) int64{
	func(c observe.ClientUse) int64 { return c.Connections },
	func(c observe.ClientUse) int64 { return c.Open },
	func(c observe.ClientUse) int64 { return c.Bytes },
}

// topClients returns the first n by each measure: the leaders of all three, then the seconds, and so on.
func topClients(n int) []topClient {
	all := server.Of(root.Process()).Clients()
	rank := map[observe.ClientUse]int{}
	for m, measure := range topMeasures {
		slices.SortFunc(all, func(a, b observe.ClientUse) int {
			return cmp.Or(cmp.Compare(measure(b), measure(a)), cmp.Compare(a.Client, b.Client))
		})
		for i, c := range all[:min(cmp.Or(n, len(all)), len(all))] {
			place := i*len(topMeasures) + m
			if best, ranked := rank[c]; measure(c) > 0 && (!ranked || place < best) {
				rank[c] = place
			}
		}
	}
	return withBans(slices.SortedFunc(maps.Keys(rank), func(a, b observe.ClientUse) int { return rank[a] - rank[b] }), all, n)
}

// withBans marks the ranked clients that are banned. It adds the n whose ban_for ends last, since they may have gone quiet.
func withBans(ranked, all []observe.ClientUse, n int) []topClient {
	bans := limits.Of(root.Process()).Bans()
	byClient := map[limits.Key][]topBan{}
	for _, b := range bans {
		byClient[b.Client] = append(byClient[b.Client], topBan{Server: b.At.Server, Route: b.At.Route, Until: b.Until})
	}
	unlisted := map[limits.Key]observe.ClientUse{}
	for client := range byClient {
		unlisted[client] = observe.ClientUse{Client: client}
	}
	for _, c := range all {
		if byClient[c.Client] != nil {
			unlisted[c.Client] = c
		}
	}
	for _, c := range ranked {
		delete(unlisted, c.Client)
	}
	slices.SortStableFunc(bans, func(a, b limits.Ban) int { return b.Until.Compare(a.Until) })
	for _, b := range bans[:min(cmp.Or(n, len(bans)), len(bans))] {
		if c, ok := unlisted[b.Client]; ok {
			ranked = append(ranked, c)
			delete(unlisted, b.Client)
		}
	}

	top := []topClient{}
	for _, c := range ranked {
		held := byClient[c.Client]
		if b, banned := state.Of(root.Process()).BanOf(c.Client.Range()); banned {
			held = append(held, topBan{Range: state.RangeText(b.Range), Until: b.Until})
		}
		top = append(top, topClient{c.Client.String(), c.Open, c.Connections, c.Refused, c.Bytes, held})
	}
	return top
}

func getTop(r *http.Request) (any, error) {
	query := r.URL.Query()
	n, err := takeLimit(query, defaultTop)
	if err == nil && len(query) > 0 {
		err = errors.New("top takes no parameter but limit")
	}
	if err != nil {
		return nil, refusal(http.StatusBadRequest, err)
	}
	return topList{topClients(n)}, nil
}

func topCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "top", Short: "Lists the clients with most connections and bytes in the last minute", Args: cobra.NoArgs}
	limit := cmd.Flags().Uint("limit", defaultTop, "How many to list by each measure; 0 for all")
	return apiCommand(cmd, func(c *client, _ []string) error {
		return show(c, http.MethodGet, topPath+"?"+url.Values{"limit": {fmt.Sprint(*limit)}}.Encode(), nil, func(list topList) string {
			if len(list.Clients) == 0 {
				return "No clients in the last minute.\n"
			}
			return openScreen().unclipped().render(topTable(list.Clients).lines())
		})
	})
}

func topTable(clients []topClient) *table {
	t := newTable("CLIENT", ">OPEN", ">NEW", ">REFUSED", ">BYTES", "BANNED")
	for _, c := range clients {
		look := plain
		if c.Refused > 0 || len(c.Bans) > 0 {
			look = warning
		}
		var bans []string
		for _, b := range c.Bans {
			bans = append(bans, b.String())
		}
		t.add(look, c.Client, count(c.Open), count(c.New), count(c.Refused), size(c.Bytes), strings.Join(bans, "; "))
	}
	return t
}
