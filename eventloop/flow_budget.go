package eventloop

import (
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
	"github.com/caddy-ioloop/ioloop/internal/clock"
)

const defaultEphemeralPorts = 28232

var (
	errNoFlowDescriptor = fmt.Errorf("UDP has all the descriptors that it may, which is half: %w", syscall.EMFILE)
	errNoFlowPort       = fmt.Errorf("UDP has nearly all ports of net.ipv4.ip_local_port_range: %w", syscall.EADDRNOTAVAIL)
)

// A portShare is how much of an ephemeral port a dialled flow takes. Each local address has all the ports for itself.
type portShare uint8

const wholePort portShare = 240

func portShareOf(localAddrs int, transparent bool) portShare {
	if transparent {
		return 0
	}
	return portShare(int(wholePort) / max(localAddrs, 1))
}

// flowBudget is shared by all loops. It leaves descriptors to streams, and ports to the resolver and to other programs.
var flowBudget flowResources

type flowResources struct {
	ports, portLimit atomic.Int64 // in units of portShare
	nextMeasure      atomic.Int64

	spares     atomic.Int64
	accepted   atomic.Int64 // flows
	tables     sync.Map     // whose keys are the *flowTable of all loops
	quarantine quarantine
}

// scarce reports whether the open dialled flows have nearly all the descriptors or ports that they may.
func (b *flowResources) scarce() bool {
	open := descriptors.Datagrams() - b.spares.Load()
	return open > 0 && (open >= nearlyAll(descriptors.DatagramLimit()) || b.ports.Load() >= nearlyAll(b.portLimit.Load()))
}

// nearlyAll leaves room for the flows that another loop is about to close.
func nearlyAll(limit int64) int64 { return limit - limit/8 }

func (b *flowResources) takePort(share portShare) error {
	if clock.IsDue(&b.nextMeasure, time.Second) || b.portLimit.Load() == 0 {
		b.measure()
	}
	if b.ports.Add(int64(share)) > b.portLimit.Load() {
		b.ports.Add(-int64(share))
		return errNoFlowPort
	}
	return nil
}

func (b *flowResources) take(share portShare) error {
	if err := b.takePort(share); err != nil {
		return err
	}
	if !descriptors.TakeForDatagrams() {
		b.ports.Add(-int64(share))
		return errNoFlowDescriptor
	}
	return nil
}

func (b *flowResources) release(share portShare) {
	b.ports.Add(-int64(share))
	descriptors.ReleaseForDatagrams()
}

// roomForSpare keeps spare sockets from what another loop's flows, or a stream, may need.
func (b *flowResources) roomForSpare() bool {
	return b.spares.Load() < descriptors.DatagramLimit()/32 && !descriptors.Short()
}

func (b *flowResources) keepSpare() {
	b.spares.Add(1)
	b.ports.Add(-int64(wholePort))
}

func (b *flowResources) measure() {
	limit := func(ports int64) int64 { return (ports - ports/16) * int64(wholePort) }
	if ports, err := sys.EphemeralPorts(); err == nil {
		b.portLimit.Store(limit(ports))
	} else {
		b.portLimit.CompareAndSwap(0, limit(defaultEphemeralPorts))
	}
}
