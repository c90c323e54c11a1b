package eventloop

import (
	"fmt"
	"slices"
	"sync"
)

// A Cause says why a stream closed. Its String is the name in logs and metrics.
type Cause uint8

// These are the causes that the loop knows. [NewCause] defines more.
const (
	CauseNone             Cause = iota // the stream is open
	CauseDone                          // it ended in order
	CauseReset                         // the peer reset it
	CauseNetworkError                  // the network failed, or keepalive found the peer dead
	CauseIdleTimeout                   // nothing moved for too long
	CauseTLSError                      // a handshake failed, or a record was bad
	CauseHandshakeTimeout              // a handshake took too long
	CauseTooLarge                      // a line, a header or other input was over its limit
	CauseOverLimit                     // there were too many connections or handshakes
	CauseUpstreamCut                   // the stream that it was relayed to, or opened for, was cut
	CauseHandedBack                    // its socket was given to another server
	CausePanic                         // one of its callbacks panicked
	CauseHandlerError                  // one of its coroutines returned an error
	CauseShutdown                      // the loop or the program stopped
)

// NumCauses is the size of an array that has a place for each Cause, however many are defined.
const NumCauses = 64

var causesLock sync.Mutex // for the names that are still empty

var causeNames = [NumCauses]string{
	CauseNone:             "none",
	CauseDone:             "done",
	CauseReset:            "reset",
	CauseNetworkError:     "network_error",
	CauseIdleTimeout:      "idle_timeout",
	CauseTLSError:         "tls_error",
	CauseHandshakeTimeout: "handshake_timeout",
	CauseTooLarge:         "too_large",
	CauseOverLimit:        "over_limit",
	CauseUpstreamCut:      "upstream_cut",
	CauseHandedBack:       "handed_back",
	CausePanic:            "panic",
	CauseHandlerError:     "handler_error",
	CauseShutdown:         "shutdown",
}

func (c Cause) String() string { return causeNames[c] }

// NewCause returns the Cause with the given name, such as "quota_exceeded", and defines
// it if there is none yet. Call it once, for a package's variable. It panics if the
// name is empty, or if there are [NumCauses] already.
func NewCause(name string) Cause {
	causesLock.Lock()
	defer causesLock.Unlock()
	i := slices.IndexFunc(causeNames[:], func(known string) bool { return known == name || known == "" })
	if i < 0 || name == "" {
		panic(fmt.Sprintf("NewCause(%q): a cause needs a name, and there can be %d at most", name, NumCauses))
	}
	if causeNames[i] == "" {
		causeNames[i] = name
	}
	return Cause(i)
}

// Causes lists every Cause that has been defined, except CauseNone.
func Causes() (all []Cause) {
	causesLock.Lock()
	defer causesLock.Unlock()
	for c := CauseDone; c < NumCauses && causeNames[c] != ""; c++ {
		all = append(all, c)
	}
	return all
}
