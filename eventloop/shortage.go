package eventloop

import "github.com/caddy-ioloop/ioloop/eventloop/internal/sys"

// DescriptorLimit returns how many descriptors the process may have open, for background work that should keep to a part of them.
func DescriptorLimit() int { return int(sys.DescriptorLimit()) }

// WaitShortage returns a Future that is done once a dial or a new client has had to wait for a descriptor.
// It is for a pool, which should then close its idle connections. While a shortage lasts, that is every 100 ms.
func WaitShortage(owner Owner) *Future[struct{}] {
	b, short := &descriptors, NewFuture[struct{}](owner)
	b.pools.Store(short, nil)
	short.AddDoneCallback(func(struct{}, error) { b.pools.Delete(short) })
	return short
}

func (b *budget) announceShortage() {
	for key := range b.pools.Range {
		key.(*Future[struct{}]).PostResult(struct{}{}, nil)
	}
}
