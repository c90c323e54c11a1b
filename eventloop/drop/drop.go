// Package drop names the reasons for which a datagram is dropped, and counts them.
package drop

import "sync/atomic"

// A Reason says why a datagram was dropped. Its String is the name in logs and metrics.
type Reason uint8

// Every dropped datagram has one of these reasons.
const (
	ReceiveBuffer Reason = iota // the kernel had no room for it before it was read
	SendBuffer                  // the kernel had no room to send it
	SendError                   // there was no route, or a firewall refused it
	TooLarge                    // it was larger than the protocol allows
	QueueFull                   // its flow held too much already for a receiver to come
	Undelivered                 // its flow was closed before a receiver took it
	OverLimit                   // there was no room for another flow
	Throttled                   // it was over a rate limit
	Late                        // it was a reply to a flow that had been closed
	Stranger                    // it came to a dialled flow from somebody other than the peer

	// NumReasons is the size of an array that has a place for each Reason.
	NumReasons Reason = iota
)

var names = [NumReasons]string{
	ReceiveBuffer: "receive_buffer",
	SendBuffer:    "send_buffer",
	SendError:     "send_error",
	TooLarge:      "too_large",
	QueueFull:     "queue_full",
	Undelivered:   "undelivered",
	OverLimit:     "over_limit",
	Throttled:     "throttled",
	Late:          "late",
	Stranger:      "stranger",
}

func (r Reason) String() string { return names[r] }

// Counts are those of dropped datagrams, by reason. Any goroutine may use them.
type Counts struct{ byReason [NumReasons]atomic.Int64 }

// Add counts n more.
func (c *Counts) Add(reason Reason, n int) { c.byReason[reason].Add(int64(n)) }

// Count returns how many have been dropped for a reason.
func (c *Counts) Count(reason Reason) int64 { return c.byReason[reason].Load() }
