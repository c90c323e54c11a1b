package resolve

// An Entry is a name's answer, on its way to another process.
type Entry struct {
	Query  Query
	Answer *Answer // the last that had records
	Gone   bool    // DNS has since said that there is no such name
}

// Export returns the answers that have records.
func (c *Cache) Export() (entries []Entry) {
	add := func(n *name) {
		if last := n.last.Load(); last != nil && !last.Empty() {
			records := Answer{Addresses: last.Addresses, Services: last.Services, Seen: last.Seen}
			entries = append(entries, Entry{n.query, &records, n.answer.Load().Empty()})
		}
	}
	for _, n := range c.used.Range {
		add(n.(*name))
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	for _, n := range c.watched {
		add(n)
	}
	return entries
}

// Import takes what Export gave. Call it before the names are watched. Each is looked up again when it is first used.
func (c *Cache) Import(entries []Entry) {
	for _, e := range entries {
		n := &name{cache: c, query: e.Query}
		n.answer.Store(e.Answer)
		n.last.Store(e.Answer)
		if e.Gone {
			n.answer.Store(&Answer{Err: NotFound(e.Query.Host)})
		}
		if _, replaced := c.used.Swap(e.Query, n); !replaced {
			c.usedCount.Add(1)
		}
		n.lock.Lock()
		n.wakeIn(usedIdleTime)
		n.lock.Unlock()
	}
}
