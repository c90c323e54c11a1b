package admin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/spf13/cobra"

	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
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
	top := []topClient{}
	for _, c := range slices.SortedFunc(maps.Keys(rank), func(a, b observe.ClientUse) int { return rank[a] - rank[b] }) {
		top = append(top, topClient{c.Client.String(), c.Open, c.Connections, c.Refused, c.Bytes})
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
	t := newTable("CLIENT", ">OPEN", ">NEW", ">REFUSED", ">BYTES")
	for _, c := range clients {
		look := plain
		if c.Refused > 0 {
			look = warning
		}
		t.add(look, c.Client, count(c.Open), count(c.New), count(c.Refused), size(c.Bytes))
	}
	return t
}
