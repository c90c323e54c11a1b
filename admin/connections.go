package admin

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/process"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const defaultLimit = 100

type connectionList struct {
	// Matched is how many there are without the limit.
	Matched     int          `json:"matched"`
	Connections []connection `json:"connections"`
}

type connection struct {
	ID         uint64  `json:"id"`
	Client     string  `json:"client"`
	Network    string  `json:"network"`
	Server     string  `json:"server"`
	ServerName string  `json:"server_name"`
	Upstream   string  `json:"upstream"`
	Age        seconds `json:"age_seconds"`
	BytesIn    int64   `json:"bytes_in"`
	BytesOut   int64   `json:"bytes_out"`
	Closing    bool    `json:"closing"`
}

type condition = func(process.ConnInfo) bool

// filters are the query's parameters and, with dashes, the command's flags.
var filters = map[string]struct {
	help    string
	compile func(value string) (condition, error)
}{
	"client": {"Only clients with this IP address, or in this CIDR range", func(value string) (condition, error) {
		ranges, err := layer4.ParseRanges([]string{strings.ReplaceAll(value, "{", `\{`)}) // a query has no placeholders
		return func(c process.ConnInfo) bool { return ranges.Contains(c.Client.Addr()) }, err
	}},
	"network": {"Only those that came by tcp, udp or unix", func(value string) (condition, error) {
		if value = strings.ToLower(value); value != "tcp" && value != "udp" && value != "unix" {
			return nil, fmt.Errorf("%q is not a network; write tcp, udp or unix", value)
		}
		return func(c process.ConnInfo) bool { return c.Network == value }, nil
	}},
	"server": {"Only those of the server with this address", func(value string) (condition, error) {
		word := " " + value + " "
		return func(c process.ConnInfo) bool { return strings.Contains(" "+c.Server+" ", word) }, nil
	}},
	"server_name": {"Only those that asked for this name by TLS", func(value string) (condition, error) {
		return func(c process.ConnInfo) bool { return strings.EqualFold(c.ServerName, value) }, nil
	}},
	"upstream": {"Only those sent to this upstream", func(value string) (condition, error) {
		return func(c process.ConnInfo) bool { return strings.EqualFold(c.Upstream, value) }, nil
	}},
	"min_age": {"Only those open for at least this long, such as 10m", func(value string) (condition, error) {
		age, err := caddy.ParseDuration(value)
		if err != nil {
			return nil, fmt.Errorf("%q is not a duration; write for example 10m", value)
		}
		return func(c process.ConnInfo) bool { return c.Age >= age }, nil
	}},
}

func listConnections(r *http.Request) (any, error) {
	conditions, limit, err := parseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, refusal(http.StatusBadRequest, err)
	}
	found := process.Connections(func(c process.ConnInfo) bool {
		return !slices.ContainsFunc(conditions, func(holds condition) bool { return !holds(c) })
	})
	list := connectionList{Matched: len(found), Connections: []connection{}}
	if limit > 0 {
		found = found[:min(limit, len(found))]
	}
	for _, c := range found {
		client := "unix"
		if c.Client.IsValid() {
			client = c.Client.String()
		}
		list.Connections = append(list.Connections, connection{
			ID: c.ID, Client: client, Network: c.Network, Server: c.Server, ServerName: c.ServerName, Upstream: c.Upstream,
			Age: c.Age.Seconds(), BytesIn: c.BytesIn, BytesOut: c.BytesOut, Closing: c.Closing,
		})
	}
	return list, nil
}

func parseQuery(raw string) (conditions []condition, limit int, err error) {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return nil, 0, err
	}
	limit = defaultLimit
	for name, values := range query {
		filter, isFilter := filters[name]
		switch {
		case len(values) > 1:
			return nil, 0, fmt.Errorf("%s is given twice; keep one", name)
		case name == "limit":
			if limit, err = strconv.Atoi(values[0]); err != nil || limit < 0 {
				return nil, 0, fmt.Errorf("limit: %q is not a whole number; write for example 1000, or 0 for all", values[0])
			}
		case !isFilter:
			return nil, 0, fmt.Errorf("%q is not a filter; %s", name, directive.Suggest(name, append(slices.Collect(maps.Keys(filters)), "limit")))
		default:
			holds, err := filter.compile(values[0])
			if err != nil {
				return nil, 0, fmt.Errorf("%s: %w", name, err)
			}
			conditions = append(conditions, holds)
		}
	}
	return conditions, limit, nil
}
