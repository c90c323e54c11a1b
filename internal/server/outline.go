package server

// Servers returns the servers of the active config, wrappers included. Do not change them.
func (p *Process) Servers() []*Server {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.active == nil {
		return nil
	}
	return p.active.All
}
