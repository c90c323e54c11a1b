package eventloop

import "time"

// heapArity of 4 halves the cache misses of a binary heap. For the same reason
// the keys are in the entries, which container/heap would box.
const heapArity = 4

type timerHeap struct {
	entries []timerEntry
	pushed  uint64
}

type timerEntry struct {
	when  time.Duration
	order uint64
	timer *alarm
}

func (e timerEntry) before(other timerEntry) bool {
	return e.when < other.when || e.when == other.when && e.order < other.order
}

func (h *timerHeap) next() (when time.Duration, ok bool) {
	if len(h.entries) == 0 {
		return 0, false
	}
	return h.entries[0].when, true
}

func (h *timerHeap) push(t *alarm, when time.Duration) {
	h.pushed++
	h.entries = append(h.entries, timerEntry{})
	h.settle(len(h.entries)-1, timerEntry{when, h.pushed, t})
}

func (h *timerHeap) remove(i int) *alarm {
	removed, end := h.entries[i].timer, len(h.entries)-1
	last := h.entries[end]
	h.entries[end] = timerEntry{}
	h.entries = h.entries[:end]
	if i < end {
		h.settle(i, last)
	}
	removed.position = timerQueued
	return removed
}

// settle moves the hole at i up or down to where e belongs, and fills it.
func (h *timerHeap) settle(i int, e timerEntry) {
	for i > 0 {
		parent := (i - 1) / heapArity
		if !e.before(h.entries[parent]) {
			break
		}
		h.put(i, h.entries[parent])
		i = parent
	}
	for first := i*heapArity + 1; first < len(h.entries); first = i*heapArity + 1 {
		least := first
		for child := first + 1; child < min(first+heapArity, len(h.entries)); child++ {
			if h.entries[child].before(h.entries[least]) {
				least = child
			}
		}
		if !h.entries[least].before(e) {
			break
		}
		h.put(i, h.entries[least])
		i = least
	}
	h.put(i, e)
}

func (h *timerHeap) put(i int, e timerEntry) {
	h.entries[i] = e
	e.timer.position = i + 1
}
