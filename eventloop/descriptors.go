package eventloop

import (
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/budget"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// descriptors is shared by all loops, as the limit is.
var descriptors budget.Budget

// presizedDescriptors take half a megabyte in the kernel's table.
const presizedDescriptors = 1 << 16

// presizeDescriptorTable comes before the first loop. Each time that the kernel doubles the table
// of a process with threads, the caller sleeps for some milliseconds, and that would be a loop.
var presizeDescriptorTable = sync.OnceFunc(func() { sys.GrowDescriptorTable(min(sys.DescriptorLimit(), presizedDescriptors)) })

// DescriptorLimit returns how many descriptors the process may have open, for background work that should keep to a part of them.
func DescriptorLimit() int { return int(sys.DescriptorLimit()) }

// HasSpareDescriptors reports whether there is room for what the program can do without, as for [Dialer.Optional].
func HasSpareDescriptors() bool { return descriptors.Room(budget.Optional) > 0 }

// WaitShortage returns a Future that is done once a dial or a new client has had to wait for a descriptor.
// It is for a pool, which should then close its idle connections. While a shortage lasts, that is every 100 ms.
func WaitShortage(owner Owner) *Future[struct{}] {
	short := NewFuture[struct{}](owner)
	stop := descriptors.OnShortage(func() { short.PostResult(struct{}{}, nil) })
	whenEnded(short, stop)
	return short
}
