package starttls

import (
	"errors"
	"fmt"

	"github.com/caddy-ioloop/ioloop/internal/tlswire"
)

const (
	// MaxCommand is the size of the longest command before TLS.
	MaxCommand = 4 << 10
	// MaxCommands is how many of them a client may send.
	MaxCommands = 20
)

// These end a client's connection.
var (
	ErrTooLong = fmt.Errorf("a command is over %d bytes long", MaxCommand)

	errTooMany   = fmt.Errorf("over %d commands came before TLS", MaxCommands)
	errClearText = errors.New("bytes in the clear followed the request for TLS")
	errEarlyTLS  = errors.New("the client began TLS without asking for it; set it to STARTTLS, or give it a port with the tls handler alone")
)

// A State is how far a client has come.
type State uint8

// Secure and Ended are final.
const (
	Talking State = iota // it has not asked for TLS
	Agreed               // it has, and has been told to begin
	Secure               // the rest of its input is its handshake
	Ended                // it has said goodbye, or has broken the protocol
)

// An answer is the server's to one command.
type answer struct {
	size  int // of the command; 0 if that is not whole
	reply string
	next  State
	err   error // if the input is no command, and the next cannot be found
}

// A Server is the server's side of one connection, in any protocol but PostgreSQL's.
type Server struct {
	Protocol *Protocol
	Hostname string

	state    State
	commands int
}

// State returns how far the client has come.
func (s *Server) State() State { return s.state }

// Greeting is what to send first. It is empty if the client speaks first.
func (s *Server) Greeting() string { return s.Protocol.greet(s.Hostname) }

// Receive answers the commands that are whole, and returns their size. Give it the rest again when
// more has come. After an error, send the reply and close.
func (s *Server) Receive(in []byte) (consumed int, reply string, err error) {
	for consumed < len(in) && s.state == Talking {
		a := s.answer(in[consumed:])
		if a.err != nil {
			return consumed, reply + s.Abort(a.err.Error()), a.err
		}
		if a.size == 0 {
			break
		}
		consumed += a.size
		reply += a.reply
		s.state = a.next
		s.commands++
	}
	if consumed < len(in) && s.state == Agreed {
		if in[consumed] != tlswire.HandshakeRecord {
			return consumed, reply + s.Abort(errClearText.Error()), errClearText
		}
		s.state = Secure
	}
	return consumed, reply, nil
}

func (s *Server) answer(in []byte) answer {
	switch {
	case in[0] == tlswire.HandshakeRecord:
		return answer{err: errEarlyTLS}
	case s.commands == MaxCommands:
		return answer{err: errTooMany}
	}
	a := s.Protocol.answer(s.Hostname, in[:min(len(in), MaxCommand)])
	if a.size == 0 && a.err == nil && len(in) >= MaxCommand {
		a.err = ErrTooLong
	}
	return a
}

// Abort ends the connection, and returns the protocol's words for that. There are none for a client that expects TLS.
func (s *Server) Abort(reason string) string {
	agreed := s.state == Agreed
	s.state = Ended
	if agreed {
		return ""
	}
	return s.Protocol.abort(reason)
}

// byLine makes a Protocol's answer for commands that are lines.
func byLine(answerLine func(hostname, line string) (reply string, next State)) func(string, []byte) answer {
	return func(hostname string, in []byte) answer {
		line, size := cutLine(in)
		if size == 0 {
			return answer{}
		}
		reply, next := answerLine(hostname, line)
		return answer{size: size, reply: reply, next: next}
	}
}
