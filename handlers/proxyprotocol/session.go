package proxyprotocol

import (
	"bytes"
	"errors"
	"hash/maphash"

	"github.com/pires/go-proxyproto"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/resume"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
)

var clientSeed = maphash.MakeSeed()

var (
	errNoFirstHeader = errors.New("a session's first datagram does not begin with a whole one of version 2; have the peer send one, and make idle_timeout as long as the peer's")
	errSecondHeader  = errors.New("a session can have only one; remove the second proxy_protocol")
)

type unwrappedKey struct{}

func init() { resume.Register("proxy_protocol", new(sessionHeader)) }

// HandleSession implements layer4.SessionHandler.
func (h *Handler) HandleSession(s *layer4.Session) {
	if err := h.checkPeer(&s.Client); err != nil {
		s.CloseWith(layer4.CauseRefused, err)
		return
	}
	if s.Value(unwrappedKey{}) != nil {
		refuseHeader(s, errSecondHeader)
		return
	}
	for first := range s.Host().Held {
		h.takeHeader(s, first) // which changes what is held, so the loop must not go on
		return
	}
	s.Host().OnHeld(func(first []byte, _ bool) { // it comes next
		s.Host().OnHeld(nil)
		h.takeHeader(s, first)
	})
}

func (h *Handler) takeHeader(s *layer4.Session, first []byte) {
	header, err := h.headerFor(s, first)
	if err == nil {
		err = (&sessionHeader{header, h.UDPFirst}).Resume(nil, s, nil)
	}
	if err != nil {
		refuseHeader(s, err)
		return
	}
	s.SetValue(unwrappedKey{}, true)
	s.Next()
}

// headerFor is given a session's first datagram. An earlier session of the peer may have had the only header.
func (h *Handler) headerFor(s *layer4.Session, first []byte) ([]byte, error) {
	earlier := s.Host().PeerHeader()
	size, _ := readDatagramHeader(first)
	switch {
	case h.UDPFirst && earlier != nil:
		return earlier, nil
	case size > 0:
		return bytes.Clone(first[:size]), nil
	case earlier != nil:
		return earlier, nil
	}
	return nil, errNoFirstHeader
}

func refuseHeader(s *layer4.Session, why error) {
	layer4.Log().Warn("proxy_protocol got no valid header on UDP", s.LogField(), zap.Error(why))
	s.CloseWith(layer4.CauseBadInput, why)
}

// A sessionHeader is the one that a session began with.
type sessionHeader struct {
	Bytes []byte
	First bool // no later datagram has one
}

// Save implements resume.Part.
func (h *sessionHeader) Save() (resume.State, []*eventloop.Flow) { return h, nil }

// Resume implements resume.State. It is also how a new session gets its header.
func (h *sessionHeader) Resume(_ *root.Root, s *layer4.Session, _ []*eventloop.Flow) error {
	header, err := parseHeader(h.Bytes, true)
	if err != nil {
		return err
	}
	if h.First {
		s.Host().UnwrapFirst(h.Bytes)
	} else {
		s.Host().UnwrapEach(h.Bytes, readDatagramHeader)
	}
	resume.Add(s, h, 0)
	header.applyTo(&s.Client)
	return nil
}

// readDatagramHeader is a udphost.HeaderReader. A client is its two addresses, whatever TLVs follow them.
func readDatagramHeader(datagram []byte) (size int, client uint64) {
	const familyAt, sizeOf4, sizeOf6 = 13, 12, 36
	if !bytes.HasPrefix(datagram, proxyproto.SIGV2) {
		return 0, 0
	}
	size, _ = headerSize(datagram)
	if size == 0 || size > len(datagram) {
		return 0, 0
	}
	addresses := datagram[v2FixedSize:size]
	switch family := proxyproto.AddressFamilyAndProtocol(datagram[familyAt]); {
	case namesNobody(datagram):
		addresses = nil
	case family.IsIPv4():
		addresses = addresses[:min(len(addresses), sizeOf4)]
	default:
		addresses = addresses[:min(len(addresses), sizeOf6)]
	}
	return size, maphash.Bytes(clientSeed, addresses) | 1
}
