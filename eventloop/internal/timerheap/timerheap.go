// Package timerheap orders timers by when they are due.
package timerheap

import "time"

// arity of 4 halves the cache misses of a binary heap. For the same reason
// the keys are in the entries, which container/heap would box.
const arity = 4

// A Timer is told its position in the heap, counted from 1, whenever that changes. It is told 0 as it leaves.
type Timer interface{ SetPosition(int) }

// A Heap holds timers. Those that are due at the same time leave in the order in which they came.
type Heap[T Timer] struct {
	entries []entry[T]
	pushed  uint64
}

type entry[T Timer] struct {
	when  time.Duration
	order uint64
	timer T
}

func (e entry[T]) before(other entry[T]) bool {
	return e.when < other.when || e.when == other.when && e.order < other.order
}

// Next returns when the timer at position 1 is due, if there is one.
func (h *Heap[T]) Next() (when time.Duration, ok bool) {
	if len(h.entries) == 0 {
		return 0, false
	}
	return h.entries[0].when, true
}

// Push adds a timer.
func (h *Heap[T]) Push(t T, when time.Duration) {
	h.pushed++
	h.entries = append(h.entries, entry[T]{})
	h.settle(len(h.entries)-1, entry[T]{when, h.pushed, t})
}

// Remove takes out the timer at a position.
func (h *Heap[T]) Remove(position int) T {
	i := position - 1
	removed, end := h.entries[i].timer, len(h.entries)-1
	last := h.entries[end]
	h.entries[end] = entry[T]{}
	h.entries = h.entries[:end]
	if i < end {
		h.settle(i, last)
	}
	removed.SetPosition(0)
	return removed
}

// settle moves the hole at i up or down to where e belongs, and fills it.
func (h *Heap[T]) settle(i int, e entry[T]) {
	for i > 0 {
		parent := (i - 1) / arity
		if !e.before(h.entries[parent]) {
			break
		}
		h.put(i, h.entries[parent])
		i = parent
	}
	for first := i*arity + 1; first < len(h.entries); first = i*arity + 1 {
		least := first
		for child := first + 1; child < min(first+arity, len(h.entries)); child++ {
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

func (h *Heap[T]) put(i int, e entry[T]) {
	h.entries[i] = e
	e.timer.SetPosition(i + 1)
}
