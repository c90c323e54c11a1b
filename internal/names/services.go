package names

import (
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/miekg/dns"

	"github.com/caddy-ioloop/ioloop/internal/resolve"
)

// udpSize is the largest answer that is safe from fragmentation.
const udpSize = 1232

// lookUpServices does not use net.Resolver, which discards a record whose target is written as an IP address.
func lookUpServices(ctx context.Context, q resolve.Query) ([]net.SRV, error) {
	system, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		system = &dns.ClientConfig{Ndots: 1}
	}
	if len(system.Servers) == 0 {
		system.Servers = []string{"127.0.0.1"} // as resolv.conf(5) says
	}
	if q.Servers == "" {
		var servers []string
		for _, host := range system.Servers {
			servers = append(servers, "udp/"+net.JoinHostPort(host, "53"))
		}
		q.Servers = resolve.Servers(strings.Join(servers, " "))
	}
	return resolve.InOrder(ctx, q, func(dial resolve.Dial) ([]net.SRV, error) {
		outcome := resolve.NotFound(q.Host)
		for _, name := range system.NameList(q.Host) {
			reply, err := askForServices(dial, name)
			if err != nil {
				outcome = err
			} else if services, hasRecords := servicesIn(reply); len(services) > 0 {
				return services, nil
			} else if hasRecords {
				break
			}
		}
		return nil, outcome
	})
}

func askForServices(dial resolve.Dial, name string) (*dns.Msg, error) {
	query := new(dns.Msg).SetQuestion(name, dns.TypeSRV).SetEdns0(udpSize, false)
	reply, err := exchange(dial, "udp", query)
	if reply != nil && reply.Truncated { // which may not even parse
		reply, err = exchange(dial, "tcp", query)
	}
	if err == nil && reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
		err = fmt.Errorf("the name server answered %s", dns.RcodeToString[reply.Rcode])
	}
	return reply, err
}

func exchange(dial resolve.Dial, network string, query *dns.Msg) (*dns.Msg, error) {
	conn, err := dial(network)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	wire := &dns.Conn{Conn: conn, UDPSize: udpSize}
	if err := wire.WriteMsg(query); err != nil {
		return nil, err
	}
	for {
		reply, err := wire.ReadMsg()
		if reply == nil || reply.Id == query.Id {
			return reply, err
		}
	}
}

// servicesIn leaves out the target ".", which says that there is no such service.
func servicesIn(reply *dns.Msg) (services []net.SRV, hasRecords bool) {
	for _, record := range reply.Answer {
		srv, isService := record.(*dns.SRV)
		hasRecords = hasRecords || isService
		if isService && srv.Target != "." && srv.Port != 0 {
			services = append(services, net.SRV{Target: strings.ToLower(srv.Target), Port: srv.Port, Priority: srv.Priority, Weight: srv.Weight})
		}
	}
	return services, hasRecords
}
