package eventloop

import (
	"encoding/binary"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/buffer"
	"github.com/caddy-ioloop/ioloop/internal/udphost"
)

const lengthSize = 2

// A datagramQueue holds copies of datagrams, in order. Its zero value is ready, and it holds no memory while it is empty.
type datagramQueue struct {
	buffer buffer.Buffer
	// firstShown is 0 until the oldest has been lent to a Receive, and then one more than the filters that it has passed.
	firstShown int
}

// push adds a datagram, and reports whether there was room.
func (q *datagramQueue) push(datagram []byte) bool {
	if q.buffer.Len()+lengthSize+len(datagram) > udphost.MaxHeld {
		return false
	}
	var length [lengthSize]byte
	binary.NativeEndian.PutUint16(length[:], uint16(len(datagram)))
	q.buffer.Append(length[:])
	q.buffer.Append(datagram)
	return true
}

// empty reports whether the queue has no datagram.
func (q *datagramQueue) empty() bool { return q.buffer.Len() == 0 }

// all yields the datagrams, oldest first. The queue must not change meanwhile.
func (q *datagramQueue) all(yield func(datagram []byte) bool) {
	for rest := q.buffer.Bytes(); len(rest) > 0; {
		datagram := firstDatagram(rest)
		rest = rest[lengthSize+len(datagram):]
		if !yield(datagram) {
			return
		}
	}
}

// first returns the oldest datagram of a queue that is not empty. It is valid until the queue changes.
func (q *datagramQueue) first() []byte { return firstDatagram(q.buffer.Bytes()) }

// pop removes the oldest datagram of a queue that is not empty.
func (q *datagramQueue) pop() {
	q.buffer.Discard(lengthSize + len(q.first()))
	q.firstShown = 0
}

// popWith removes the oldest datagram and calls f with it, which may change the queue.
func (q *datagramQueue) popWith(f func(datagram []byte)) {
	withCopy(q.first(), func(datagram []byte) {
		q.pop()
		f(datagram)
	})
}

func withCopy(datagram []byte, f func([]byte)) {
	borrowed := buffer.New(max(len(datagram), 1))
	borrowed.Append(datagram)
	f(borrowed.Bytes())
	borrowed.Release()
}

// clear empties the queue, and returns how many datagrams it had.
func (q *datagramQueue) clear() (n int) {
	for range q.all {
		n++
	}
	q.buffer.Release()
	q.firstShown = 0
	return n
}

func firstDatagram(queued []byte) []byte {
	end := lengthSize + int(binary.NativeEndian.Uint16(queued))
	return queued[lengthSize:end:end]
}
