package eventloop

import (
	"math/bits"
	"sync"
)

// Storage comes in powers of two. Sizes above the largest class are left to the collector.
const (
	smallestClass = 8  // 256 B
	largestClass  = 20 // 1 MiB

	keptSize = 4 << 10 // storage that is not worth trading for less
)

var storagePools [largestClass + 1]sync.Pool

// A buffer is a queue of bytes that holds no memory while it is empty.
type buffer struct{ *storage }

type storage struct {
	data       []byte
	start, end int
}

func (b buffer) len() int {
	if b.storage == nil {
		return 0
	}
	return b.end - b.start
}

// bytes is valid until the buffer next changes.
func (b buffer) bytes() []byte {
	if b.storage == nil {
		return nil
	}
	return b.data[b.start:b.end:b.end]
}

func (b *buffer) append(p []byte) {
	if len(p) == 0 {
		return
	}
	if b.storage == nil || len(p) > len(b.data)-b.end {
		// Room for twice what is kept makes the copying linear, however reads and writes alternate.
		b.moveTo(newStorage(max(b.len()+len(p), 2*b.len())))
	}
	b.end += copy(b.data[b.end:], p)
}

// prepend usually finds room where discard left it.
func (b *buffer) prepend(p []byte) {
	if b.storage != nil && b.start >= len(p) {
		b.start -= len(p)
		copy(b.data[b.start:], p)
		return
	}
	var joined buffer
	joined.append(p)
	joined.append(b.bytes())
	b.release()
	*b = joined
}

// take moves bytes from the front into p, and returns how many.
func (b *buffer) take(p []byte) int {
	n := copy(p, b.bytes())
	b.discard(n)
	return n
}

func (b *buffer) discard(n int) {
	if n == b.len() {
		b.release()
		return
	}
	b.start += n
	// The start of a message may wait for long, and must not keep a burst's storage meanwhile.
	b.shrink(16)
}

// shrink trades the storage for less, if it is over factor times what is needed.
func (b *buffer) shrink(factor int) {
	if b.storage != nil && len(b.data) > keptSize && b.len() < len(b.data)/factor {
		b.moveTo(newStorage(b.len()))
	}
}

func (b *buffer) moveTo(other *storage) {
	other.end = copy(other.data, b.bytes())
	b.release()
	b.storage = other
}

func (b *buffer) release() {
	if b.storage == nil {
		return
	}
	if class := sizeClass(len(b.data)); class <= largestClass {
		b.start, b.end = 0, 0
		storagePools[class].Put(b.storage)
	}
	b.storage = nil
}

func newStorage(size int) *storage {
	class := sizeClass(size)
	if class > largestClass {
		return &storage{data: make([]byte, size)}
	}
	if pooled, ok := storagePools[class].Get().(*storage); ok {
		return pooled
	}
	return &storage{data: make([]byte, 1<<class)}
}

func sizeClass(size int) int { return max(smallestClass, bits.Len(uint(size-1))) }
