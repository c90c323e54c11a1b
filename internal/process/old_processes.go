package process

import (
	"bufio"
	"encoding/json"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/limits"
)

const (
	// maxMessage has room for a report on some 5,000 upstreams, or an order with bansInOrder bans.
	maxMessage  = 128 << 10
	bansInOrder = 256
	orderTime   = time.Second
)

// An OldProcess is one that an upgrade has replaced, and that still serves its connections.
type OldProcess struct {
	PID         int       `json:"pid"`
	Version     string    `json:"version"`
	Connections int       `json:"connections"`
	Since       time.Time `json:"since"`
	Until       time.Time `json:"until,omitzero"` // when it resets what is left
	// Upstreams counts its connections to each upstream that has any.
	Upstreams map[string]int `json:"upstreams,omitempty"`
}

// An order goes from the process in charge to an old one.
type order struct {
	Bans        []limits.Ban
	CloseBanned bool
	Stop        bool
}

// oldProcesses has a channel of messages to each. It reports on it, and closes it by exiting.
var oldProcesses = struct {
	sync.Mutex
	byChannel map[*net.UnixConn]OldProcess
}{byChannel: map[*net.UnixConn]OldProcess{}}

// OldProcesses lists them, oldest first.
func OldProcesses() []OldProcess {
	oldProcesses.Lock()
	defer oldProcesses.Unlock()
	list := slices.AppendSeq([]OldProcess{}, maps.Values(oldProcesses.byChannel))
	slices.SortFunc(list, func(a, b OldProcess) int { return a.Since.Compare(b.Since) })
	return list
}

func followOldProcess(channel *net.UnixConn, latest OldProcess) {
	oldProcesses.Lock()
	defer oldProcesses.Unlock()
	oldProcesses.byChannel[channel] = latest
	go func() {
		defer channel.Close()
		// A read takes one whole message, and loses what does not fit.
		for reports, alive := json.NewDecoder(bufio.NewReaderSize(channel, maxMessage)), true; alive; {
			var report OldProcess
			alive = reports.Decode(&report) == nil
			oldProcesses.Lock()
			if oldProcesses.byChannel[channel] = report; !alive {
				delete(oldProcesses.byChannel, channel)
			}
			oldProcesses.Unlock()
		}
	}()
}

func channelsToOldProcesses() []*net.UnixConn {
	oldProcesses.Lock()
	defer oldProcesses.Unlock()
	return slices.Collect(maps.Keys(oldProcesses.byChannel))
}

// forgetOldProcesses leaves them to the next process.
func forgetOldProcesses() {
	for _, channel := range channelsToOldProcesses() {
		_ = channel.Close()
	}
}

// tellOldProcesses passes over one that is stuck or has gone.
func tellOldProcesses(orders ...order) {
	for _, channel := range channelsToOldProcesses() {
		for _, o := range orders {
			_ = channel.SetWriteDeadline(time.Now().Add(orderTime))
			if json.NewEncoder(channel).Encode(o) != nil {
				break
			}
		}
	}
}

// BanInOldProcesses has them close the connections of new bans, without waiting for that.
func BanInOldProcesses(bans []limits.Ban) {
	var orders []order
	for some := range slices.Chunk(bans, bansInOrder) {
		orders = append(orders, order{Bans: some})
	}
	tellOldProcesses(append(orders, order{CloseBanned: true})...)
}
