//go:build linux

package names_test

import (
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/caddy-ioloop/ioloop/internal/handover/handovertest"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
	"github.com/caddy-ioloop/ioloop/internal/names"
	"github.com/caddy-ioloop/ioloop/internal/resolve"
	"github.com/caddy-ioloop/ioloop/internal/root"
)

const records = 200

// serveServices starts a name server with more SRV records than a datagram holds. It fails once broken is set.
func serveServices(t *testing.T, broken *atomic.Bool) resolve.Query {
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		for i := range records {
			record, _ := dns.NewRR(fmt.Sprintf("_db._tcp.test. SRV 0 1 %d Host.test.", i+1))
			reply.Answer = append(reply.Answer, record)
		}
		if w.LocalAddr().Network() == "udp" {
			reply.Truncate(dns.MinMsgSize)
		}
		if broken.Load() {
			reply = new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
		}
		w.WriteMsg(reply)
	})
	var stream net.Listener
	var datagrams net.PacketConn
	looptest.Eventually(t, "a port is free on TCP and UDP", func() bool {
		var err error
		if stream, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return false
		}
		if datagrams, err = net.ListenPacket("udp", stream.Addr().String()); err != nil {
			stream.Close()
		}
		return err == nil
	})
	t.Cleanup(func() { stream.Close(); datagrams.Close() })
	go dns.ActivateAndServe(stream, nil, handler)
	go dns.ActivateAndServe(nil, datagrams, handler)
	return resolve.Query{Host: "_db._tcp.test.", SRV: true, Servers: resolve.Servers("udp/" + stream.Addr().String()), Hold: time.Hour}
}

func TestAllOfALongAnswerMovesToTheNextProcessThoughTheResolverIsDown(t *testing.T) {
	var broken atomic.Bool
	q, old := serveServices(t, &broken), new(root.Root)
	w := names.Of(old).Watch(q, time.Millisecond, func() {})
	defer w.Stop()
	looptest.Eventually(t, "there is an answer", func() bool { return w.Answer() != nil })
	broken.Store(true)
	looptest.Eventually(t, "the failure has been noticed", func() bool { return w.Answer().Err != nil })

	var next *resolve.Watch
	handovertest.Upgrade(t, old, func(r *root.Root) { next = names.Of(r).Watch(q, time.Millisecond, func() {}) })
	defer next.Stop()
	looptest.Eventually(t, "the next process has asked", func() bool { return next.Answer() != nil && next.Answer().Err != nil })
	if got := next.Answer().Services; len(got) != records || got[0].Target != "host.test." {
		t.Errorf("the next process has %d records: %.1v", len(got), got)
	}
}
