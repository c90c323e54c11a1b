// Package sys holds the event loop's system calls. None of them blocks, and
// those on the path of a message allocate nothing.
package sys

// Flags say what a descriptor is watched for, or is ready for. The values are epoll's.
type Flags uint32

// The flags that the loop uses.
const (
	Readable      Flags = 0x1
	Urgent        Flags = 0x2
	Writable      Flags = 0x4
	Failed        Flags = 0x8
	HungUp        Flags = 0x10
	PeerClosed    Flags = 0x2000
	EdgeTriggered Flags = 1 << 31
)

// A Tag tells a descriptor's events from those of others. The zero Tag is the Poller's own.
type Tag struct{ Slot, Generation int32 }

// An Event reports a ready descriptor, with the tag that it was watched under.
type Event struct {
	Tag
	Flags Flags
}

// A Batch is what one poll found. It is valid until the next.
type Batch struct {
	Events []Event
	Full   bool // more may be ready
	Woken  bool // a Wake was among them, which takes its place in line like any event
}

// DescriptorDirectory lists the process's descriptors.
const DescriptorDirectory = "/proc/self/fd"

// PipeSize is the capacity of the pipes that OpenPipe makes.
const PipeSize = 1 << 20
