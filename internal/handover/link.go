package handover

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"time"
)

const (
	// patience is how long a process may take to show that it is running. A request itself may take any time.
	patience = time.Second
	// maxUnanswered bounds the requests that pile up for a process that has been stopped, so that
	// its socket keeps room for the one that brings it a new link.
	maxUnanswered = 32
)

var (
	// ErrGone says that the other process has closed the link, or exited.
	ErrGone = errors.New("the other process has gone")
	// ErrSilent says that the other process is not running just now. It may still get the request.
	ErrSilent = errors.New("the other process does not answer")
	// ErrCut says that such a process has no room for a request with descriptors, and that the link has been closed.
	ErrCut = errors.New("the other process does not read its link")
)

// A Link carries requests both ways between two processes.
type Link struct {
	exchange *Exchange
	conn     *net.UnixConn
	done     chan struct{}
	writing  sync.Mutex

	mu         sync.Mutex
	lastID     uint64
	unanswered map[uint64]chan frame
	ping       <-chan frame // the latest, while it is unanswered
	pingSent   time.Time
}

// Connect answers the requests that come on a stream socket, and closes it when the other process does.
func (x *Exchange) Connect(conn *net.UnixConn) *Link {
	l := &Link{exchange: x, conn: conn, done: make(chan struct{}), unanswered: map[uint64]chan frame{}}
	go l.read()
	return l
}

// Done is closed once the link has ended, and all requests that came on it have been dealt with.
func (l *Link) Done() <-chan struct{} { return l.done }

// Close ends the link at once.
func (l *Link) Close() {
	_ = l.conn.CloseWrite() // the socket may have another descriptor, such as standard input
	_ = l.conn.Close()
}

func (l *Link) read() {
	var answering sync.WaitGroup
	for {
		f, err := readFrame(l.conn)
		if err != nil {
			break
		}
		if f.IsReply {
			l.deliver(f)
		} else {
			answering.Go(func() { l.answer(f) })
		}
	}
	l.Close()

	l.mu.Lock()
	for _, waiting := range l.unanswered {
		close(waiting)
	}
	l.unanswered = nil
	l.mu.Unlock()
	answering.Wait()
	close(l.done)
}

func (l *Link) deliver(reply frame) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if waiting := l.unanswered[reply.ID]; waiting != nil {
		waiting <- reply
		delete(l.unanswered, reply.ID)
	}
}

func (l *Link) answer(request frame) {
	reply := frame{ID: request.ID, IsReply: true, Error: request.Error}
	h, known := l.exchange.handlers.Load(request.Name)
	switch {
	case request.Error != "":
		CloseAll(request.descriptors)
	case !known:
		CloseAll(request.descriptors)
		reply.Error = fmt.Sprintf("the other process does not know the request %q", request.Name)
	default:
		body, err := h.(handler)(request.body, request.descriptors)
		if err != nil {
			reply.Error = err.Error()
		}
		reply.body = body
	}
	l.write(reply)
}

// write ends the link if it fails, because a part of the frame may have gone.
func (l *Link) write(f frame) {
	l.writing.Lock()
	defer l.writing.Unlock()
	if writeFrame(l.conn, f) != nil {
		_ = l.conn.CloseWrite() // what the other process has sent is still read
	}
}

// expect returns an ID for a request, and where its reply will come. The caller holds the lock.
func (l *Link) expect() (uint64, <-chan frame) {
	reply := make(chan frame, 1)
	l.lastID++
	if l.unanswered == nil {
		close(reply)
	} else {
		l.unanswered[l.lastID] = reply
	}
	return l.lastID, reply
}

func (l *Link) call(name string, body []byte, descriptors []int, patient bool) ([]byte, error) {
	l.mu.Lock()
	if !patient && len(descriptors) == 0 && l.isOverdue() && len(l.unanswered) >= maxUnanswered {
		l.mu.Unlock()
		return nil, ErrSilent
	}
	id, answered := l.expect()
	l.mu.Unlock()

	sent := make(chan struct{})
	go func() {
		defer close(sent)
		l.write(frame{ID: id, Name: name, body: body, descriptors: descriptors})
	}()
	check := time.NewTicker(patience / 10)
	defer check.Stop()
	for {
		select {
		case reply, ok := <-answered:
			if !ok {
				<-sent
				return nil, ErrGone
			}
			if reply.Error != "" {
				return nil, errors.New(reply.Error)
			}
			return reply.body, nil
		case <-check.C:
			if patient || !l.isSilent() {
				continue
			}
			if len(descriptors) == 0 || isClosed(sent) {
				return nil, ErrSilent
			}
			l.Close() // the caller must not close the descriptors while they wait to be sent
			<-sent
			return nil, ErrCut
		}
	}
}

// isSilent keeps one ping under way, and reports whether that is overdue. Any reply to it will do.
func (l *Link) isSilent() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ping != nil && len(l.ping) == 0 {
		return l.isOverdue()
	}
	id, ping := l.expect()
	l.ping, l.pingSent = ping, time.Now()
	go l.write(frame{ID: id, Name: "ping"})
	return false
}

// isOverdue is for a caller who holds the lock.
func (l *Link) isOverdue() bool {
	return l.ping != nil && len(l.ping) == 0 && time.Since(l.pingSent) > patience
}

func isClosed(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}
