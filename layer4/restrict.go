package layer4

import (
	"errors"
	"net/netip"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// Restrict says, in a module's Provision, that the module turns clients away or treats them by their address.
// What completes a sentence about its route, as "closes clients" does. If a listener wrapper can apply
// that to a TLS client, the sites behind it get no HTTP/3, which would avoid the wrapper.
func Restrict(ctx caddy.Context, what string) {
	s := scopeOf(ctx)
	s.server.TLSRules = append(s.server.TLSRules, "route "+s.route+" "+what)
}

// RestrictOnward is Restrict for a handler that passes a client on and goes on limiting it. It counts only if the client
// can reach the sites. A packet wrapper is then refused, because a session's filters end when it goes there.
func RestrictOnward(ctx caddy.Context, what string) {
	s := scopeOf(ctx)
	s.server.OnwardRules = append(s.server.OnwardRules, "route "+s.route+" "+what)
}

// A TLSPredictor is a Matcher that knows what it will say to TLS clients. Any other is asked about the start of a ClientHello.
type TLSPredictor interface {
	// PredictTLS returns Yes if every TLS client matches, No if none does, and otherwise NeedMore.
	PredictTLS() Verdict
}

// PredictTLS implements TLSPredictor.
func (sets MatcherSets) PredictTLS() Verdict {
	predicted := make(MatcherSets, len(sets))
	for i, set := range sets {
		for _, matcher := range set {
			predicted[i] = append(predicted[i], predictTLS(matcher))
		}
	}
	return predicted.Match(&Client{origin: unknownPeer{}}, nil)
}

// A prediction stands in for a matcher, so that predictions combine as verdicts do.
type prediction Verdict

func (p prediction) Match(*Client, []byte) Verdict { return Verdict(p) }

func predictTLS(matcher Matcher) prediction {
	if predictor, ok := matcher.(TLSPredictor); ok {
		return prediction(predictor.PredictTLS())
	}
	if rulesOutTLS(matcher) {
		return prediction(No)
	}
	return prediction(NeedMore)
}

// rulesOutTLS counts only a No that is due to the bytes with which a ClientHello starts, whatever its record's version.
func rulesOutTLS(matcher Matcher) (ruledOut bool) {
	defer func() { _ = recover() }() // errUnknownPeer, or a fault that the matcher's first real client will report
	for minor := range byte(5) {
		c := &Client{origin: unknownPeer{}}
		if matcher.Match(c, nil) != NeedMore || matcher.Match(c, []byte{0x16, 3, minor}) != No {
			return false
		}
	}
	return true
}

// errUnknownPeer stops a matcher that asks for more than the input, since any answer would be true of only some clients.
var errUnknownPeer = errors.New("only this client's input is known")

// unknownPeer is the Origin and the Socket of such a client.
type unknownPeer struct{}

func (p unknownPeer) Socket() Socket              { return p }
func (unknownPeer) Loop() *eventloop.Loop         { panic(errUnknownPeer) }
func (unknownPeer) RemoteAddr() netip.AddrPort    { panic(errUnknownPeer) }
func (unknownPeer) LocalAddr() netip.AddrPort     { panic(errUnknownPeer) }
func (unknownPeer) Server() string                { panic(errUnknownPeer) }
func (unknownPeer) ListensOn(netip.AddrPort) bool { panic(errUnknownPeer) }
func (unknownPeer) ListensOnPath(string) bool     { panic(errUnknownPeer) }
func (unknownPeer) Admit(Handler) bool            { panic(errUnknownPeer) }
func (unknownPeer) AddrsChanged()                 { panic(errUnknownPeer) }
func (unknownPeer) Unrouted()                     { panic(errUnknownPeer) }
