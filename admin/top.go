package admin

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/caddy-ioloop/ioloop/admin/internal/status"
	"github.com/caddy-ioloop/ioloop/internal/root"
)

const (
	topPath    = "/ioloop/top"
	defaultTop = 10
)

type topList struct {
	Clients []status.Client `json:"clients"`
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
	return topList{status.TopClients(root.Process(), n)}, nil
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

func topTable(clients []status.Client) *table {
	t := newTable("CLIENT", ">OPEN", ">NEW", ">REFUSED", ">BYTES", "BANNED")
	for _, c := range clients {
		look := plain
		if c.Refused > 0 || len(c.Bans) > 0 {
			look = warning
		}
		t.add(look, c.Client, count(c.Open), count(c.New), count(c.Refused), size(c.Bytes), c.DescribeBans())
	}
	return t
}
