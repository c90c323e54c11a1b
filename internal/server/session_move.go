package server

import (
	"errors"
	"net/netip"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/internal/loophost"
	"github.com/caddy-ioloop/ioloop/internal/resume"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/udphost"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// In an upgrade, UDP sessions move one listening socket at a time. The old process stops reading the socket and
// sends its sessions, and then the new one starts to read it. Datagrams wait in the kernel meanwhile.

// moveShare is how many sessions, or sockets, go in one message and one callback.
const moveShare = 250

var errMoved = errors.New("it has moved to the new process")

// A UDPSocket is a listening socket that has sessions.
type UDPSocket struct {
	Name    string // the same in the next process
	Worker  *Worker
	Serving *eventloop.DatagramSocket
	Server  func() *Server // for its loop to call

	// Rebound says that the next process binds a socket of its own, in this one's SO_REUSEPORT group.
	Rebound bool
}

// A mover sends and receives sessions.
type mover struct {
	process *Process
	root    *root.Root
	sockets sync.Map // of *UDPSocket, by name
	message handover.Message[[]movedSocket, bool]

	quarantine handover.Message[loophost.Quarantine, bool]
}

// A movedSocket is some of one socket's sessions. Their descriptors come with it, in the order of their parts' flows.
type movedSocket struct {
	Name     string
	Sessions []movedSession
	Last     bool
	Headers  []udphost.PeerHeader // with the last
}

type movedSession struct {
	ID                   uint64
	Flow                 udphost.FlowState
	Remote, Local        netip.AddrPort // if they are not the flow's
	ServerName, Upstream string
	Route                string
	Dials                int
	Limits               []limits.Name
	Placeholders         map[string]string
	Parts                []movedPart
}

type movedPart struct {
	State resume.State
	Flows []udphost.FlowState
}

func (p *Process) moveSessionsInUpgrades(r *root.Root) {
	m := &p.mover
	m.process, m.root = p, r
	m.message = handover.Handle(p.exchange, "udp sessions", m.receive)
	m.quarantine = handover.Handle(p.exchange, "udp quarantine", m.receiveQuarantine)
	p.exchange.OnRetire(func() {
		m.sendQuarantine() // before the next process opens any session
		m.sendAll()
		m.sendQuarantine() // with the sessions that have ended meanwhile
	})
	handover.Carry(p.exchange, "open clients", func() int { // so that no datagram waits while the table grows
		open, _ := p.CountOpen()
		return open
	}, growDescriptorTable)
}

// AddUDPSocket is for the callback that has begun to serve it. Call remove when it is closed.
func (p *Process) AddUDPSocket(s *UDPSocket) (remove func()) {
	p.mover.sockets.Store(s.Name, s)
	if p.exchange.Phase() == handover.TakingOver {
		s.Serving.Host().SetReading(false)
		p.exchange.AfterTakeOver(func() { s.Worker.loop.Post(s.read) }) // in case the old process says nothing of it
	}
	return func() { p.mover.sockets.CompareAndDelete(s.Name, s) }
}

func (s *UDPSocket) read() { s.Serving.Host().SetReading(true) }

// sendQuarantine keeps the next process off the ports to which late replies may come.
func (m *mover) sendQuarantine() {
	if workers := m.process.allWorkers(); len(workers) > 0 {
		_, _ = m.quarantine.AskNext(workers[0].loop.Host().Quarantine()) // send reports a broken link
	}
}

func (m *mover) receiveQuarantine(ports loophost.Quarantine, _ []int) bool {
	if workers := m.process.allWorkers(); len(workers) > 0 {
		workers[0].loop.Host().AddQuarantine(ports)
	}
	return true
}

// A shipment is one message.
type shipment struct {
	sockets     []movedSocket
	descriptors []int
	size        int
}

// sendAll saves the next shipment while the last is on its way.
func (m *mover) sendAll() {
	m.send(shipment{})       // so that the next process's loops have begun to serve its sockets
	defer m.send(shipment{}) // and have counted the sessions, before this one reports that it has none

	var sending sync.WaitGroup
	shipments := make(chan shipment)
	sending.Go(func() {
		for next := range shipments {
			m.send(next)
		}
	})
	var next shipment
	for _, value := range m.sockets.Range {
		s := value.(*UDPSocket)
		flows := onLoop(s.Worker, s.stop)
		for first := true; first || len(flows) > 0; first = false {
			some := flows[:min(len(flows), moveShare)]
			flows = flows[len(some):]
			saved := onLoop(s.Worker, func() shipment { return s.save(some) })
			if len(saved.sockets) > 0 && len(flows) == 0 {
				saved.sockets[0].Last = true
				saved.sockets[0].Headers = onLoop(s.Worker, s.Serving.Host().PeerHeaders)
			}
			next = shipment{append(next.sockets, saved.sockets...), append(next.descriptors, saved.descriptors...), next.size + 1 + len(some)}
			if next.size >= moveShare || len(flows) == 0 && !first {
				shipments <- next
				next = shipment{}
			}
		}
	}
	shipments <- next
	close(shipments)
	sending.Wait()
	m.process.eachWorker(func(w *Worker) { w.Do(func() {}) }) // so that the sessions' close has been counted
}

// onLoop returns f's result, or zero if the loop is stuck.
func onLoop[T any](w *Worker, f func() T) (result T) {
	results := make(chan T, 1)
	w.Do(func() { results <- f() })
	if len(results) > 0 {
		result = <-results
	}
	return result
}

func (m *mover) send(s shipment) {
	defer handover.CloseAll(s.descriptors)
	if _, err := m.message.AskNext(s.sockets, s.descriptors...); err != nil {
		m.process.log.Error("some UDP sessions could not be passed on, and start again in the new process", zap.Error(err))
	}
}

// stop leaves all further datagrams to the next process, and returns the socket's flows.
func (s *UDPSocket) stop() []*eventloop.Flow {
	if s.Rebound {
		s.Serving.Host().LeaveGroup()
	} else {
		s.Serving.Host().SetReading(false)
	}
	flows := s.Serving.Host().Flows()
	slices.Reverse(flows) // the oldest is evicted first
	return flows
}

// save closes the sessions that can move, and returns them.
func (s *UDPSocket) save(flows []*eventloop.Flow) shipment {
	saved := shipment{sockets: []movedSocket{{Name: s.Name}}}
	for _, flow := range flows {
		receiver, ok := flow.Host().Receiver().(interface{ Session() *layer4.Session })
		if !ok {
			continue
		}
		moved, dialled := saveSession(receiver.Session())
		if moved == nil {
			continue
		}
		for _, f := range dialled {
			saved.descriptors = append(saved.descriptors, f.Host().Release())
		}
		flow.CloseWith(eventloop.CauseHandedBack, errMoved)
		saved.sockets[0].Sessions = append(saved.sockets[0].Sessions, *moved)
	}
	return saved
}

// saveSession returns nil for one that cannot move.
func saveSession(s *layer4.Session) (_ *movedSession, dialled []*eventloop.Flow) {
	parts := resume.Parts(s)
	if parts == nil || s.Host().Holding() {
		return nil, nil
	}
	moved := &movedSession{
		ID: s.ID(), Flow: s.Host().State(), ServerName: s.ServerName(), Upstream: s.Upstream(), Limits: limits.PassOf(&s.Client).Names(),
		Placeholders: layer4.Host{}.PlaceholderValues(s),
	}
	if s.Forwarded() {
		moved.Remote, moved.Local = s.RemoteAddr(), s.LocalAddr()
	}
	if trace := s.Trace(); trace != nil {
		moved.Route, moved.Dials = trace.Route, trace.Dials
	}
	for _, part := range parts {
		state, flows := part.Save()
		if state == nil {
			return nil, nil
		}
		saved := movedPart{State: state}
		for _, f := range flows {
			saved.Flows = append(saved.Flows, f.Host().State())
		}
		moved.Parts, dialled = append(moved.Parts, saved), append(dialled, flows...)
	}
	return moved, dialled
}

// receive waits for the loops only when a shipment is empty, so the next is decoded while they resume this one.
func (m *mover) receive(sockets []movedSocket, descriptors []int) bool {
	if len(sockets) == 0 {
		m.process.eachWorker(func(w *Worker) { w.Do(func() {}) })
	}
	for _, moved := range sockets {
		count := 0
		for _, session := range moved.Sessions {
			for _, part := range session.Parts {
				resume.Prepare(m.root, part.State)
				count += len(part.Flows)
			}
		}
		own := descriptors[:count]
		descriptors = descriptors[count:]
		s, ok := m.sockets.Load(moved.Name)
		if !ok || !s.(*UDPSocket).Worker.loop.Post(func() { m.resumeAll(s.(*UDPSocket), moved, own) }) {
			handover.CloseAll(own)
		}
	}
	return true
}

func (m *mover) resumeAll(s *UDPSocket, moved movedSocket, descriptors []int) {
	if current, _ := m.sockets.Load(s.Name); current != s {
		handover.CloseAll(descriptors)
		return
	}
	for i := range moved.Sessions {
		descriptors = m.resume(s, &moved.Sessions[i], descriptors)
	}
	if moved.Last {
		s.Serving.Host().ResumePeerHeaders(moved.Headers)
		s.read()
	}
}

// resume returns the descriptors that follow the session's.
func (m *mover) resume(s *UDPSocket, moved *movedSession, descriptors []int) (rest []int) {
	c := new(session)
	c.accept(s.Server().Settings, s.Serving.Host().Resume(moved.Flow), moved.ID, c)
	c.OnClose(c.closed)
	c.began, c.reportedBytes = clock.Now()-moved.Flow.Age, c.BytesIn()+c.BytesOut()
	c.Host().Enter(c.server.state, c.idleTimeout(), false)
	c.SetServerName(moved.ServerName)
	c.SetUpstream(new(moved.Upstream))
	layer4.Host{}.SetPlaceholderValues(&c.Session, moved.Placeholders)
	if trace := c.Trace(); trace != nil {
		trace.Route, trace.Dials = moved.Route, moved.Dials
	}

	var err error
	flows := make([][]*eventloop.Flow, len(moved.Parts))
	for i, part := range moved.Parts {
		for _, state := range part.Flows {
			f, adoptErr := c.Host().Adopt(descriptors[0], state)
			flows[i], descriptors, err = append(flows[i], f), descriptors[1:], errors.Join(err, adoptErr)
		}
	}
	if moved.Remote.IsValid() {
		c.SetAddrs(moved.Remote, moved.Local)
	}
	for i := 0; i < len(moved.Parts) && err == nil; i++ {
		err = moved.Parts[i].State.Resume(m.root, &c.Session, flows[i])
	}
	if err != nil {
		m.process.log.Warn("a UDP session could not be taken over, and starts again", c.LogField(), zap.Error(err))
		c.CloseWith(eventloop.CauseShutdown, err)
		return descriptors
	}
	c.countAsAdmitted(m.root, moved.Limits)
	return descriptors
}

// countAsAdmitted is for a session that has passed its limits in another process.
func (s *session) countAsAdmitted(r *root.Root, passed []limits.Name) {
	limit := s.server.state.limit
	limit.Open.Acquire(limits.None)
	if limit.Options().MaxConnectionsPerIP > 0 {
		countClient(s, limits.None)
	}
	s.admission, s.rated = countedForClient, true
	if len(passed) > 0 {
		limits.Of(r).Readmit(&s.Client, passed, s.OnClose)
	}
}
