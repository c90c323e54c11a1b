package admin

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/spf13/cobra"

	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/internal/sharedport"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

const bansPath = "/ioloop/bans"

type banRequest struct {
	Ranges []string       `json:"ranges"`
	For    caddy.Duration `json:"for,omitempty"`
}

type ban struct {
	Range string    `json:"range"`
	Since time.Time `json:"since"`
	Until time.Time `json:"until,omitzero"`
}

type banList struct {
	Bans   []ban `json:"bans"`
	Closed int   `json:"closed,omitempty"`
	// NotCovered are Caddy's addresses that a banned client can still reach.
	NotCovered []string `json:"not_covered"`
}

func newBanList(bans []limits.Ban) banList {
	list := banList{Bans: make([]ban, len(bans)), NotCovered: uncoveredAddresses()}
	for i, b := range bans {
		list.Bans[i] = ban{rangeText(b.Range), b.Since, b.Until}
	}
	return list
}

func rangeText(prefix netip.Prefix) string {
	if prefix.IsSingleIP() {
		return prefix.Addr().String()
	}
	return prefix.String()
}

func readRanges(r *http.Request) (request banRequest, ranges []netip.Prefix, err error) {
	if !readBody(r, &request) || len(request.Ranges) == 0 || request.For < 0 {
		err = errors.New(`the body must name some ranges; send for example {"ranges": ["192.0.2.0/24"], "for": "1h"}`)
		return request, nil, refusal(http.StatusBadRequest, err)
	}
	for _, text := range request.Ranges {
		prefix, err := netaddr.ParseRange(strings.TrimSpace(text))
		if err != nil {
			return request, nil, refusal(http.StatusBadRequest, fmt.Errorf("%q is not an IP address or range; write for example 192.0.2.0/24", text))
		}
		ranges = append(ranges, prefix.Masked())
	}
	return request, ranges, nil
}

func listBans(*http.Request) (any, error) {
	return newBanList(server.Of(root.Process()).Bans.List()), nil
}

func addBans(r *http.Request) (any, error) {
	request, ranges, err := readRanges(r)
	if err != nil {
		return nil, err
	}
	now, added := time.Now(), make([]limits.Ban, len(ranges))
	for i, prefix := range ranges {
		if added[i] = (limits.Ban{Range: prefix, Since: now}); request.For > 0 {
			added[i].Until = now.Add(time.Duration(request.For))
		}
		server.Of(root.Process()).Bans.Add(added[i])
	}
	list := newBanList(added)
	list.Closed = server.Of(root.Process()).CloseBanned(added)
	return list, nil
}

type unbanned struct {
	Ranges []string `json:"unbanned"`
	// StillBanned are wider bans that hold some of those.
	StillBanned []string `json:"still_banned,omitempty"`
}

func removeBans(r *http.Request) (any, error) {
	_, ranges, err := readRanges(r)
	if err != nil {
		return nil, err
	}
	var answer unbanned
	for _, prefix := range ranges {
		removed := server.Of(root.Process()).Bans.Remove(prefix)
		wider, covered := server.Of(root.Process()).Bans.Covering(prefix)
		switch {
		case !removed && covered:
			err = errors.Join(err, fmt.Errorf("%s has no ban of its own; it is within %s, so unban that", rangeText(prefix), wider))
		case !removed:
			err = errors.Join(err, fmt.Errorf("%s is not banned; caddy ioloop bans lists the ranges that are", rangeText(prefix)))
		case covered:
			answer.StillBanned = append(answer.StillBanned, wider.String())
		}
		if removed {
			answer.Ranges = append(answer.Ranges, rangeText(prefix))
		}
	}
	if err != nil && len(answer.Ranges) > 0 {
		err = fmt.Errorf("unbanned %s, but %w", strings.Join(answer.Ranges, ", "), err)
	}
	if err != nil {
		return nil, refusal(http.StatusNotFound, err)
	}
	return answer, nil
}

// uncoveredAddresses returns the addresses of Caddy's sites that do not pass through one of our wrappers.
func uncoveredAddresses() []string {
	found := []string{}
	app, err := caddy.ActiveContext().AppIfConfigured("http")
	if err != nil {
		return found
	}
	sites := app.(*caddyhttp.App)
	for _, site := range sites.Servers {
		for i, text := range site.Listen {
			addresses, _ := server.ParseAddresses(text)
			protocols := site.Protocols
			if i < len(site.ListenProtocols) && site.ListenProtocols[i] != nil {
				protocols = site.ListenProtocols[i]
			}
			hasHTTP3 := slices.Contains(protocols, "h3")
			if len(addresses) == 0 || addresses[0].IsUnixNetwork() {
				continue
			}
			if (!hasHTTP3 || len(protocols) > 1) && !sharedport.Of(root.Process()).Wrapped(site.Listen) {
				found = append(found, text)
			}
			if slices.ContainsFunc(sharedport.HTTP3Sockets(sites, site, i), func(socket string) bool { return !sharedport.Of(root.Process()).SharesUDP(socket) }) {
				found = append(found, text+" (HTTP/3)")
			}
		}
	}
	slices.Sort(found)
	return found
}

func someRanges(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return fmt.Errorf("this takes an IP address or range; write for example %s 192.0.2.0/24", cmd.CommandPath())
	}
	return nil
}

// splitRanges takes commas too, as people paste lists.
func splitRanges(args []string) []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(args, " "), ",", " "))
}

func banCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ban <range>...", Short: "Closes a range's connections, and refuses new ones", Args: someRanges}
	length := cmd.Flags().String("for", "", "How long the ban lasts, such as 1h or 7d; by default until unban")
	return apiCommand(cmd, func(c *client, args []string) error {
		request := banRequest{Ranges: splitRanges(args)}
		if cmd.Flags().Changed("for") {
			var ok bool
			if request.For, ok = directive.ParseDuration(*length); !ok {
				return fmt.Errorf("--for: %q is not a duration above 0; write for example 1h", *length)
			}
		}
		return show(c, http.MethodPost, bansPath, request, func(list banList) string {
			what := plural(len(list.Bans), "range")
			if len(list.Bans) == 1 {
				what = list.Bans[0].Range
			}
			return fmt.Sprintf("Banned %s%s, and closed %s.\n%s",
				layer4.Printable(what), textIf(request.For > 0, " for "+*length), plural(list.Closed, "connection"), list.coverage())
		})
	})
}

func (list banList) coverage() string {
	return textIf(len(list.NotCovered) > 0, "Bans do not cover Caddy's sites on "+
		layer4.Printable(strings.Join(list.NotCovered, ", "))+", where there is no ioloop wrapper.\n")
}

func unbanCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "unban <range>...", Short: "Lifts a ban", Args: someRanges}
	return apiCommand(cmd, func(c *client, args []string) error {
		return show(c, http.MethodDelete, bansPath, banRequest{Ranges: splitRanges(args)}, func(answer unbanned) string {
			return layer4.Printable("Unbanned "+strings.Join(answer.Ranges, ", ")+"."+
				textIf(len(answer.StillBanned) > 0, " Still banned: "+strings.Join(answer.StillBanned, ", ")+".")) + "\n"
		})
	})
}

func bansCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "bans", Short: "Lists the banned ranges", Args: cobra.NoArgs}
	return apiCommand(cmd, func(c *client, _ []string) error {
		return show(c, http.MethodGet, bansPath, nil, func(list banList) string {
			if len(list.Bans) == 0 {
				return "No bans.\n"
			}
			return openScreen().unclipped().render(banTable(list.Bans).lines()) + list.coverage()
		})
	})
}

func banTable(bans []ban) *table {
	t := newTable("RANGE", ">FOR", ">LEFT")
	for _, b := range bans {
		t.add(plain, b.Range, duration(time.Since(b.Since).Seconds()), orDash(textIf(!b.Until.IsZero(), duration(time.Until(b.Until).Seconds()))))
	}
	return t
}
