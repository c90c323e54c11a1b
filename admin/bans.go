package admin

import (
	"encoding/json"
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
	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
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

func banOf(b state.Ban) ban { return ban{state.RangeText(b.Range), b.Since, b.Until} }

func readRanges(r *http.Request) (state.Ranges, time.Duration, error) {
	var request struct {
		Ranges json.RawMessage `json:"ranges"`
		For    caddy.Duration  `json:"for"`
	}
	malformed := refusal(http.StatusBadRequest, errors.New(`the body must name some ranges; send for example {"ranges": ["192.0.2.0/24"], "for": "1h"}`))
	if !readBody(r, &request) || request.Ranges == nil || request.For < 0 {
		return nil, 0, malformed
	}
	ranges, err := state.ParseRanges(request.Ranges)
	_, isMistyped := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case err != nil && !isMistyped:
		return nil, 0, refusal(http.StatusBadRequest, err)
	case len(ranges) == 0:
		return nil, 0, malformed
	}
	return ranges, time.Duration(request.For), nil
}

func listBans(*http.Request) (any, error) {
	return banStream{bans: state.Of(root.Process()).Bans()}, nil
}

func addBans(r *http.Request) (any, error) {
	ranges, length, err := readRanges(r)
	if err != nil {
		return nil, err
	}
	added, closed, err := state.Of(root.Process()).Ban(ranges, length)
	if err != nil {
		return nil, refusal(http.StatusInternalServerError, err)
	}
	return banStream{added, closed}, nil
}

type unbanned struct {
	Ranges []string `json:"unbanned"`
	// StillBanned are wider bans that hold some of those.
	StillBanned []string `json:"still_banned,omitempty"`
}

// namedRanges is how many ranges an error names.
const namedRanges = 10

// removeBans lifts an operator's bans of exactly those ranges, and the bans of ban_for within them.
func removeBans(r *http.Request) (any, error) {
	asked, _, err := readRanges(r)
	if err != nil {
		return nil, err
	}
	ranges := asked.Prefixes()
	slices.SortFunc(ranges, netip.Prefix.Compare)
	ranges = slices.Compact(ranges)

	bans := state.Of(root.Process())
	lifted, err := bans.Unban(asked)
	lifted = append(lifted, limits.Of(root.Process()).Unban(ranges)...)
	if err != nil {
		return nil, refusal(http.StatusInternalServerError, err)
	}
	slices.SortFunc(lifted, netip.Prefix.Compare)

	var answer unbanned
	var mistakes []string
	for _, prefix := range ranges {
		_, wasLifted := slices.BinarySearchFunc(lifted, prefix, netip.Prefix.Compare)
		wider, covered := bans.BanOf(prefix)
		text := state.RangeText(prefix)
		switch {
		case wasLifted && covered:
			answer.Ranges, answer.StillBanned = append(answer.Ranges, text), append(answer.StillBanned, wider.Range.String())
		case wasLifted:
			answer.Ranges = append(answer.Ranges, text)
		case len(mistakes) == namedRanges:
			mistakes = append(mistakes, "and so on")
		case len(mistakes) > namedRanges:
		case covered:
			mistakes = append(mistakes, fmt.Sprintf("%s has no ban of its own; it is within %s, so unban that", text, wider.Range))
		default:
			mistakes = append(mistakes, fmt.Sprintf("%s is not banned; caddy ioloop bans lists the ranges that are", text))
		}
	}
	if len(mistakes) > 0 {
		return nil, refusal(http.StatusNotFound, answer.explain(errors.New(strings.Join(mistakes, ". "))))
	}
	return answer, nil
}

func (u unbanned) explain(mistakes error) error {
	switch {
	case len(u.Ranges) == 0:
		return mistakes
	case len(u.Ranges) > namedRanges:
		return fmt.Errorf("unbanned %s, but %w", plural(len(u.Ranges), "range"), mistakes)
	}
	return fmt.Errorf("unbanned %s, but %w", strings.Join(u.Ranges, ", "), mistakes)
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
			request.For, ok = directive.ParseDuration(*length)
			if !ok {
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
