package eventloop

// A Cause says why a stream closed. Its String is the name in logs and metrics.
type Cause uint8

// Every close has one of these causes.
const (
	CauseNone                Cause = iota // the stream is open
	CauseDone                             // it ended in order
	CauseReset                            // the peer reset it
	CauseNetworkError                     // the network failed, or keepalive found the peer dead
	CauseIdleTimeout                      // nothing moved for too long
	CauseTLSError                         // a handshake failed, or a record was bad
	CauseHandshakeTimeout                 // a handshake took too long
	CauseTooLarge                         // a line, a header or other input was over its limit
	CauseBadInput                         // the peer broke the protocol
	CauseNoRoute                          // no handler took it
	CauseMatchingTimeout                  // the peer did not send enough to choose a handler
	CauseRefused                          // a rule turned the peer away
	CauseOverLimit                        // there were too many connections or handshakes
	CauseUpstreamUnavailable              // a service that it needed could not be reached, or failed
	CauseUpstreamCut                      // the stream that it was relayed to, or opened for, was cut
	CauseHandedBack                       // its socket was given to another server
	CauseKilled                           // an operator closed it
	CausePanic                            // one of its callbacks panicked
	CauseShutdown                         // the loop or the program stopped

	// NumCauses is the size of an array that has a place for each Cause.
	NumCauses = iota
)

var causeNames = [NumCauses]string{
	CauseNone:                "none",
	CauseDone:                "done",
	CauseReset:               "reset",
	CauseNetworkError:        "network_error",
	CauseIdleTimeout:         "idle_timeout",
	CauseTLSError:            "tls_error",
	CauseHandshakeTimeout:    "handshake_timeout",
	CauseTooLarge:            "too_large",
	CauseBadInput:            "bad_input",
	CauseNoRoute:             "no_route",
	CauseMatchingTimeout:     "matching_timeout",
	CauseRefused:             "refused",
	CauseOverLimit:           "over_limit",
	CauseUpstreamUnavailable: "upstream_unavailable",
	CauseUpstreamCut:         "upstream_cut",
	CauseHandedBack:          "handed_back",
	CauseKilled:              "killed",
	CausePanic:               "panic",
	CauseShutdown:            "shutdown",
}

func (c Cause) String() string { return causeNames[c] }

// impatient causes reset a stream without waiting for its output to be delivered.
func (c Cause) impatient() bool {
	return c == CauseIdleTimeout || c == CauseKilled || c == CauseShutdown
}
