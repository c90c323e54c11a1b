package pool

// IsEmpty reports whether the registry holds nothing of any pool or address.
func (r *Registry) IsEmpty() bool {
	r.lock.Lock()
	defer r.lock.Unlock()
	return len(r.pools)+len(r.declared)+len(r.backends)+len(r.idlePools)+len(r.idleBackends)+len(r.metrics.All()) == 0
}
