package admin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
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

type condition = func(observe.ConnInfo) bool

// filters are the query's parameters and, with dashes, the command's flags.
var filters = map[string]struct {
	help    string
	compile func(value string) (condition, error)
}{
	"client": {"Only clients with this IP address, or in this CIDR range", func(value string) (condition, error) {
		ranges, err := netaddr.ParseRanges([]string{strings.ReplaceAll(value, "{", `\{`)}) // a query has no placeholders
		return func(c observe.ConnInfo) bool { return ranges.Contains(c.Client.Addr()) }, err
	}},
	"network": {"Only those that came by tcp, udp or unix", func(value string) (condition, error) {
		value = strings.ToLower(value)
		if value != "tcp" && value != "udp" && value != "unix" {
			return nil, fmt.Errorf("%q is not a network; write tcp, udp or unix", value)
		}
		return func(c observe.ConnInfo) bool { return c.Network == value }, nil
	}},
	"server": {"Only those of the server with this name or address", func(value string) (condition, error) {
		return func(c observe.ConnInfo) bool { return c.Server == value || slices.Contains(c.Listen, value) }, nil
	}},
	"server_name": {"Only those that asked for this name by TLS", func(value string) (condition, error) {
		return func(c observe.ConnInfo) bool { return strings.EqualFold(c.ServerName, value) }, nil
	}},
	"upstream": {"Only those sent to this upstream", func(value string) (condition, error) {
		return func(c observe.ConnInfo) bool { return strings.EqualFold(c.Upstream, value) }, nil
	}},
	"min_age": {"Only those open for at least this long, such as 10m", func(value string) (condition, error) {
		age, err := caddy.ParseDuration(value)
		if err != nil {
			return nil, fmt.Errorf("%q is not a duration; write for example 10m", value)
		}
		return func(c observe.ConnInfo) bool { return c.Age >= age }, nil
	}},
}

func listConnections(r *http.Request) (any, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	limit, limitErr := takeLimit(query, defaultLimit)
	order, orderErr := take(query, "sort")
	keep, filterErr := parseFilters(query, "limit", "sort")
	if err := cmp.Or(err, limitErr, orderErr, filterErr); err != nil {
		return nil, refusal(http.StatusBadRequest, err)
	}
	found := server.Of(root.Process()).Connections(keep)
	switch strings.ToLower(order) {
	case "", "age":
	case "bytes":
		slices.SortStableFunc(found, func(a, b observe.ConnInfo) int { return cmp.Compare(b.BytesIn+b.BytesOut, a.BytesIn+a.BytesOut) })
	default:
		return nil, refusal(http.StatusBadRequest, fmt.Errorf("sort: %q is not an order; write age or bytes", order))
	}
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

type closedMany struct {
	Closed int `json:"closed"`
}

func closeConnections(r *http.Request) (any, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	choose, filterErr := parseFilters(query)
	err = cmp.Or(err, filterErr)
	if err == nil && len(query) == 0 {
		err = errors.New("this would close every connection; add a filter, for example ?client=192.0.2.0/24")
	}
	for name := range query {
		if err == nil && query.Get(name) == "" {
			err = fmt.Errorf("%s is empty, which would close every connection that has none; give it a value", name)
		}
	}
	if err != nil {
		return nil, refusal(http.StatusBadRequest, err)
	}
	return closedMany{server.Of(root.Process()).Kill(choose)}, nil
}

// take removes a parameter from a query, and returns its value or "".
func take(query url.Values, name string) (string, error) {
	if len(query[name]) > 1 {
		return "", fmt.Errorf("%s is given twice; keep one", name)
	}
	defer query.Del(name)
	return query.Get(name), nil
}

func takeLimit(query url.Values, byDefault int) (int, error) {
	text, err := take(query, "limit")
	limit, notNumber := strconv.Atoi(cmp.Or(text, strconv.Itoa(byDefault)))
	if notNumber != nil || limit < 0 {
		return 0, fmt.Errorf("limit: %q is not a whole number; write for example 1000, or 0 for all", text)
	}
	return limit, err
}

// parseFilters returns the condition that all of a query's filters hold. The others are the caller's own parameters.
func parseFilters(query url.Values, others ...string) (condition, error) {
	var conditions []condition
	for name, values := range query {
		filter, isFilter := filters[name]
		switch {
		case !isFilter:
			return nil, fmt.Errorf("%q is not a filter; %s", name, directive.Suggest(name, slices.AppendSeq(others, maps.Keys(filters))))
		case len(values) > 1:
			return nil, fmt.Errorf("%s is given twice; keep one", name)
		}
		holds, err := filter.compile(values[0])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		conditions = append(conditions, holds)
	}
	return func(c observe.ConnInfo) bool {
		return !slices.ContainsFunc(conditions, func(holds condition) bool { return !holds(c) })
	}, nil
}
