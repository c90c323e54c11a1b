// Package buffer is a queue of bytes whose storage comes from pools.
package buffer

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

// A Buffer is a queue of bytes that holds no memory while it is empty.
type Buffer struct{ *storage }

type storage struct {
	data       []byte
	start, end int
}

// New returns an empty Buffer that has storage for size bytes, until it is released.
func New(size int) Buffer { return Buffer{newStorage(size)} }

// Room returns the unused storage behind the bytes, as an empty slice to append to.
func (b Buffer) Room() []byte { return b.data[b.end:b.end] }

// Cap returns the size of the storage.
func (b Buffer) Cap() int {
	if b.storage == nil {
		return 0
	}
	return len(b.data)
}

// Len returns how many bytes are queued.
func (b Buffer) Len() int {
	if b.storage == nil {
		return 0
	}
	return b.end - b.start
}

// Bytes returns the queued bytes, which are valid until the buffer next changes.
func (b Buffer) Bytes() []byte {
	if b.storage == nil {
		return nil
	}
	return b.data[b.start:b.end:b.end]
}

// Append copies p to the back.
func (b *Buffer) Append(p []byte) {
	if len(p) == 0 {
		return
	}
	if b.storage == nil || len(p) > len(b.data)-b.end {
		// Room for twice what is kept makes the copying linear, however reads and writes alternate.
		b.moveTo(newStorage(max(b.Len()+len(p), 2*b.Len())))
	}
	b.end += copy(b.data[b.end:], p)
}

// Prepend copies p to the front. It usually finds room where Discard left it.
func (b *Buffer) Prepend(p []byte) {
	if b.storage != nil && b.start >= len(p) {
		b.start -= len(p)
		copy(b.data[b.start:], p)
		return
	}
	var joined Buffer
	joined.Append(p)
	joined.Append(b.Bytes())
	b.Release()
	*b = joined
}

// Take moves bytes from the front into p, and returns how many.
func (b *Buffer) Take(p []byte) int {
	n := copy(p, b.Bytes())
	b.Discard(n)
	return n
}

// Discard drops n bytes from the front.
func (b *Buffer) Discard(n int) {
	if n == b.Len() {
		b.Release()
		return
	}
	b.start += n
	// The start of a message may wait for long, and must not keep a burst's storage meanwhile.
	b.Shrink(16)
}

// Shrink trades the storage for less, if it is over factor times what is needed.
func (b *Buffer) Shrink(factor int) {
	if b.storage != nil && len(b.data) > keptSize && b.Len() < len(b.data)/factor {
		b.moveTo(newStorage(b.Len()))
	}
}

func (b *Buffer) moveTo(other *storage) {
	other.end = copy(other.data, b.Bytes())
	b.Release()
	b.storage = other
}

// Release drops all the bytes, and returns the storage to its pool.
func (b *Buffer) Release() {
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
