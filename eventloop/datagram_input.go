package eventloop

import (
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// datagramIO is what all of a loop's UDP sockets share. A loop that has none pays nothing for it.
type datagramIO struct {
	in       *sys.ReceiveBatch
	delivery delivery
	out      *outbox
	spares   spareSockets
	tables   map[tableKey]*flowTable
	unbound  DatagramSocket // the home of dialled flows that no accepted flow owns

	nextReport [drop.NumReasons]time.Duration
}

// prepareDatagrams is called with each new UDP socket.
func (l *Loop) prepareDatagrams(fd int) error {
	if l.datagrams.in != nil {
		return nil
	}
	in, err := sys.NewReceiveBatch()
	if err != nil {
		return err
	}
	l.datagrams.in, l.datagrams.out = in, newOutbox(sys.CanSegment(fd))
	return nil
}

func (d *datagramIO) close(l *Loop) {
	d.spares.closeAll(l)
	for _, t := range d.tables {
		t.forget()
	}
	if d.in != nil {
		d.in.Close()
	}
}

// A datagramReader is the reading side of a UDP socket, bound or dialled.
type datagramReader struct {
	fd          int32 // -1 once closed
	slot        slot
	kernelDrops uint32
	portShare   portShare // of a dialled one
	bound       bool      // a dialled one, to a local address
	load        readLoad
	queued      bool // in the bulk queue
}

// A readLoad says how much a socket has had to read lately. From heavy on, it waits in the bulk queue.
// Each step above that halves its batch, since a message may be 64 datagrams and a turn must stay short.
type readLoad uint8

const (
	light readLoad = iota
	heavy
	heaviest = heavy + 3

	// readShare is about half of what fits in a turn's bulk slice, in bytes. A datagram costs as much as datagramCost of them.
	readShare    = 256 << 10
	datagramCost = 1024
)

func (load readLoad) batchSize() int { return sys.ReceiveBatchSize >> (max(load, heavy) - heavy) }

func (load readLoad) after(messages []sys.Message, full bool) readLoad {
	size, datagrams := 0, 0
	for i := range messages {
		size += len(messages[i].Data)
		datagrams += len(messages[i].Data) / max(messages[i].Segment, 1)
	}
	switch cost := size + datagrams*datagramCost; {
	case !full && size < bulkSize:
		return light
	case cost > readShare:
		return min(max(load, heavy)+1, heaviest)
	case cost < readShare/4 && load > heavy:
		return load - 1
	}
	return max(load, heavy)
}

func (r *datagramReader) watch(l *Loop, fd int, w watcher) (err error) {
	if err := l.prepareDatagrams(fd); err != nil {
		return err
	}
	r.fd = int32(fd)
	r.slot, err = l.watch(fd, w, sys.Readable|sys.EdgeTriggered)
	return err
}

func (r *datagramReader) close() {
	sys.Close(int(r.fd))
	r.fd = -1
}

// ready reads a quiet socket now, and a busy one after the loop's other work.
func (r *datagramReader) ready(l *Loop, read task) {
	if r.load != light || r.queued {
		r.readLater(l, read)
	} else {
		read.run()
	}
}

func (r *datagramReader) readLater(l *Loop, read task) {
	if !r.queued {
		r.queued = true
		l.queueBulk(read)
	}
}

// A dispatcher finds the flow for a datagram, and delivers it.
type dispatcher interface {
	dispatch(path *sys.Path, datagram []byte)
}

// read delivers one batch, and queues again if there may be more.
func (r *datagramReader) read(home *DatagramSocket, own *sys.Path, again task, to dispatcher) error {
	l := home.loop
	r.queued = false
	if r.fd < 0 {
		return nil
	}
	wanted := r.load.batchSize()
	messages, err := l.datagrams.in.Receive(int(r.fd), own, wanted)
	if wouldBlock(err) {
		r.load = light
		return nil
	}
	full := len(messages) == wanted
	if full || err != nil {
		r.readLater(l, again)
	}
	r.load = r.load.after(messages, full)
	if r.load != light { // the kernel drops only at a full buffer, which a heavy read must follow
		r.countDrops(home)
	}

	home.deliverAll(messages, to)
	return err
}

// countDrops counts what the kernel has dropped since the last call.
func (r *datagramReader) countDrops(home *DatagramSocket) {
	total := sys.ReceiveDrops(int(r.fd))
	home.drop(drop.ReceiveBuffer, int(total-r.kernelDrops))
	r.kernelDrops = total
}

func (s *DatagramSocket) deliverAll(messages []sys.Message, to dispatcher) {
	for i := range messages {
		switch m := &messages[i]; {
		case m.Broadcast && s.options.SkipBroadcasts:
		case m.Truncated:
			s.drop(drop.TooLarge, 1)
		default:
			s.deliver(m, to)
		}
	}
}

func (s *DatagramSocket) deliver(message *sys.Message, to dispatcher) {
	d := &s.loop.datagrams.delivery
	*d = delivery{message: message, to: to, home: s}
	for !d.done {
		s.loop.call(d)
	}
	*d = delivery{}
}

// A delivery is the task that hands out one message's datagrams. After a panic it goes on with the next.
type delivery struct {
	message *sys.Message
	to      dispatcher
	home    *DatagramSocket
	flow    *Flow // whose callback is running
	unasked bool  // its datagram is a reply that was not owed
	done    bool
}

func (d *delivery) run() {
	for m := d.message; !d.done; {
		size := min(m.Segment, len(m.Data))
		datagram := m.Data[:size:size]
		m.Data = m.Data[size:]
		d.done = len(m.Data) == 0
		d.to.dispatch(&m.Path, datagram)
	}
}

func (d *delivery) blame() (Owner, any) {
	switch {
	case d.flow == nil:
		return nil, d.home.accept
	case d.flow.receiver == nil:
		return d.flow, d.home.accept
	}
	return d.flow, d.flow.receiver
}
