package upstream

import "time"

// inheritedDrainTime is how long an inherited drain waits for DNS to name its member.
const inheritedDrainTime = 5 * time.Minute

// inheritedDrains are by member's name. The registry's lock guards them.
var inheritedDrains = map[string]bool{}

// Drains returns the addresses of the upstreams that are draining.
func Drains() (addresses []string) {
	registry.Lock()
	defer registry.Unlock()
	for name, m := range registry.byName {
		if m.draining.Load() {
			addresses = append(addresses, name)
		}
	}
	for name := range inheritedDrains {
		addresses = append(addresses, name)
	}
	return addresses
}

// InheritDrains takes another process's [Drains], before the first config loads. Those upstreams never get a client.
func InheritDrains(addresses []string) {
	registry.Lock()
	defer registry.Unlock()
	for _, name := range addresses {
		inheritedDrains[name] = true
	}
	time.AfterFunc(inheritedDrainTime, func() {
		registry.Lock()
		defer registry.Unlock()
		clear(inheritedDrains)
	})
}

func (m *member) inheritDrain() {
	m.draining.Store(inheritedDrains[m.name])
	delete(inheritedDrains, m.name)
}
