package resolve

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/servername"
)

// A Query says what to look up, and where. Equal queries share their lookups.
type Query struct {
	Host    string
	Version string // "4", "6", or "" for both
	SRV     bool
	Servers Servers
	Hold    time.Duration // how long a record stays after the last answer that had it
}

// QueryFor returns the query for the addresses that a network, such as "tcp" or "udp6", can reach.
func QueryFor(servers Servers, network, host string) Query {
	return Query{Host: host, Version: network[len(strings.TrimRight(network, "46")):], Servers: servers}
}

// Servers are name servers, each as network/host:port, with spaces between. Empty means the system's.
type Servers string

// ParseServers reads addresses as a config has them.
func ParseServers(texts []string) (Servers, error) {
	var servers []string
	for _, text := range texts {
		network, address, hasNetwork := strings.Cut(text, "/")
		if !hasNetwork {
			network, address = "udp", network
		}
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			host, port = strings.Trim(address, "[]"), "53"
		}
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 || !servername.IsHost(host) || network != "udp" && network != "tcp" {
			return "", fmt.Errorf("%q is not a name server's address; write for example 10.0.0.2, 10.0.0.2:5353 or tcp/10.0.0.2", text)
		}
		servers = append(servers, network+"/"+net.JoinHostPort(host, port))
	}
	return Servers(strings.Join(servers, " ")), nil
}

// An Answer is what is known of a name after a lookup. It does not change.
type Answer struct {
	Addresses []netip.Addr // in the order to try
	Services  []net.SRV

	// Seen has the time of each record's last answer, if the query has a Hold.
	Seen map[string]time.Time

	// Err says why the lookup gave nothing new. An answer with no records always has one.
	Err error
}

// Empty reports whether there are no records.
func (a *Answer) Empty() bool { return len(a.Addresses)+len(a.Services) == 0 }

func (a *Answer) sameRecords(other *Answer) bool {
	return slices.Equal(a.Addresses, other.Addresses) && slices.Equal(a.Services, other.Services)
}

// NotFound returns the error for a name that has no records.
func NotFound(host string) error {
	return &net.DNSError{Name: host, Err: "no such host", IsNotFound: true}
}

// IsNotFound tells "no such name", which is an answer, from the failure to get one.
func IsNotFound(err error) bool {
	lookup, ok := errors.AsType[*net.DNSError](err)
	return ok && lookup.IsNotFound
}

func isFailure(err error) bool { return err != nil && !IsNotFound(err) }
