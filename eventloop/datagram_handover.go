package eventloop

// Descriptor returns the socket's own, which is valid until it closes. It is for passing the socket to another process.
func (s *DatagramSocket) Descriptor() int { return int(s.reader.fd) }

// StopReading leaves all further datagrams to another process that has the socket. The flows can still send.
func (s *DatagramSocket) StopReading() {
	s.stopped = true
}
