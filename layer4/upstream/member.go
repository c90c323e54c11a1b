package upstream

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// now is a time that fits in an atomic, on a clock that nobody sets.
func now() time.Duration { return clock.Now() }

// A member is what the process knows about an address, whichever configs and routes name it.
type member struct {
	open        atomic.Int64 // connections, those being dialled included
	draining    atomic.Bool
	wanted      atomic.Bool  // a client has found it full
	onlyListens atomic.Bool  // see Search.Listened
	readyAt     atomic.Int64 // when it joined others, or stopped draining

	name        string
	created     time.Duration
	lastWorking atomic.Pointer[netip.Addr] // of a host name's addresses
	stats       *stats
	tracked     layer4.PerLoop[trackedClients]

	entriesLock sync.Mutex // to read entries without the registry's lock, and to change them
	entries     []*entry

	// Guarded by the registry's lock.
	monitors    []*monitor
	passives    []*passive
	forgetTimer *time.Timer
}

// reserve counts one more connection, unless there are limit already. Zero is no limit.
func (m *member) reserve(limit int) bool {
	for {
		n := m.open.Load()
		if limit > 0 && n >= int64(limit) {
			return false
		}
		if m.open.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// full, when it says yes, has the next release call the clients that are waiting.
func (m *member) full(limit int) bool {
	if m.open.Load() < int64(limit) {
		return false
	}
	m.wanted.Store(true)
	return m.open.Load() >= int64(limit)
}

func (m *member) release() {
	if m.open.Add(-1); m.wanted.Load() && m.wanted.Swap(false) {
		m.eachEntry(func(e *entry) { e.pool.queue.callNext() })
	}
}

func (m *member) addEntry(e *entry) {
	m.entriesLock.Lock()
	defer m.entriesLock.Unlock()
	e.position, m.entries = len(m.entries), append(m.entries, e)
}

// removeEntry makes no search, since thousands of routes may name one address.
func (m *member) removeEntry(e *entry) {
	m.entriesLock.Lock()
	defer m.entriesLock.Unlock()
	last := len(m.entries) - 1
	m.entries[e.position], m.entries[last].position = m.entries[last], e.position
	m.entries = slices.Delete(m.entries, last, last+1)
}

func (m *member) eachEntry(f func(*entry)) {
	m.entriesLock.Lock()
	defer m.entriesLock.Unlock()
	for _, e := range m.entries {
		f(e)
	}
}

// announce tells the pools that a change affects, and logs it for each.
func (m *member) announce(level zapcore.Level, change string, why error, affects func(*entry) bool) {
	m.eachEntry(func(e *entry) {
		if affects(e) {
			e.pool.changed()
			e.pool.healthLog.log(level, "upstream "+m.name+" "+change, m.logField(), zap.Error(why))
		}
	})
}

func (m *member) logField() zap.Field { return zap.String("upstream", m.name) }

func (m *member) noteWorking(address netip.Addr) {
	if last := m.lastWorking.Load(); address.IsValid() && (last == nil || *last != address) {
		m.lastWorking.Store(new(address))
	}
}

func (m *member) lastWorkingFirst(addresses []netip.Addr) []netip.Addr {
	if last := m.lastWorking.Load(); last != nil {
		if i := slices.Index(addresses, *last); i > 0 {
			return slices.Concat(addresses[i:], addresses[:i])
		}
	}
	return addresses
}
