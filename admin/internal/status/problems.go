package status

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/caddy-ioloop/ioloop/admin/internal/format"
	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

// A loop is overloaded from either of these.
const (
	busyShare = 0.9
	longLag   = 100 * time.Millisecond
)

// A Severity says how much a problem matters. The zero value is for no problem.
type Severity string

// These are the severities.
const (
	Warning Severity = "warning" // clients are still served
	Alarm   Severity = "alarm"   // some cannot be
)

// Compare orders severities from none to Alarm.
func (s Severity) Compare(other Severity) int {
	order := []Severity{"", Warning, Alarm}
	return cmp.Compare(slices.Index(order, s), slices.Index(order, other))
}

// A Problem is something that is wrong now. Whatever a peer wrote in it is escaped.
type Problem struct {
	Severity   Severity `json:"severity"`
	FailsCheck bool     `json:"fails_check"` // `status --check` exits with 1
	Subject    string   `json:"subject"`     // such as "Pool db"
	Text       string   `json:"text"`        // such as "no upstream is available"
	Detail     string   `json:"detail,omitempty"`

	// These say which pool or server the subject is, if it is one.
	Pool   pool.Place `json:"pool,omitzero"`
	Server string     `json:"server,omitempty"`
}

func (p Problem) String() string {
	if p.Detail == "" {
		return p.Subject + ": " + p.Text
	}
	return p.Subject + ": " + p.Text + ": " + p.Detail
}

// as completes a problem that has only its subject.
func (p Problem) as(severity Severity, text, detail string) Problem {
	p.Severity, p.Text, p.Detail = severity, text, detail
	return p
}

// Judge returns what is wrong in a report, and in the period before it. The worst comes first.
func Judge(r Report, period Period) []Problem {
	problems := append([]Problem{}, judgeLoops(r.Loops)...)
	if !slices.ContainsFunc(r.Servers, func(s Server) bool { return !s.Removed }) {
		problems = append(problems, Problem{Subject: "Config"}.as(Alarm, "nothing is served", "it has no ioloop server"))
	}
	if period.Now.OutOfDescriptors {
		const advice = "raise the limit (ulimit -n, or LimitNOFILE under systemd)"
		problems = append(problems, Problem{Subject: "Descriptors"}.as(Alarm, "none is left for a new client", advice))
	}
	for _, pool := range r.Pools {
		problems = append(problems, judgePool(pool)...)
	}
	growth := period.Growth()
	for _, s := range r.Servers {
		problems = append(problems, judgeServer(s, growth[s.Server], period.Name)...)
	}
	for _, l := range r.Lookups {
		if l.Failure != "" {
			problems = append(problems, Problem{Subject: "Lookup " + l.Service}.as(Warning, "its requests fail", Reason(l.Service, l.Failure)))
		}
	}
	if before, now := period.Before.DroppedLogs, period.Now.DroppedLogs; now > before {
		problems = append(problems, Problem{Subject: "Log"}.as(Warning, format.Plural(now-before, "line")+" lost "+period.Name, ""))
	}
	problems = append(problems, judgeSettings(r)...)
	slices.SortStableFunc(problems, func(a, b Problem) int { return b.Severity.Compare(a.Severity) })
	return problems
}

// Unready returns what keeps a process from serving by some declared pools. It is cheap, and waits for no loop.
func Unready(r *root.Root, pools []string) (problems []Problem) {
	for _, i := range server.Of(r).StuckLoops() {
		problems = append(problems, stuck(i, ""))
	}
	for _, name := range pools {
		if n, _ := pool.Of(r).Available(name); n == 0 {
			problems = append(problems, exhausted(pool.Place{Pool: name}, ""))
		}
	}
	return problems
}

func stuck(loop int, detail string) Problem {
	return Problem{Subject: "Loop " + strconv.Itoa(loop), FailsCheck: true}.as(Alarm, "it is stuck", detail)
}

// Severity returns Alarm for a stuck loop, and Warning for an overloaded one.
func (l Loop) Severity() Severity {
	switch {
	case l.Stuck:
		return Alarm
	case l.BusyShare >= busyShare || l.Lag >= longLag.Seconds():
		return Warning
	}
	return ""
}

func judgeLoops(loops []Loop) (problems []Problem) {
	overloaded := 0
	for i, loop := range loops {
		switch loop.Severity() {
		case Alarm:
			lag := time.Duration(loop.Lag * float64(time.Second))
			problems = append(problems, stuck(i, format.Plural(loop.Connections, "connection")+" unserved for "+format.Duration(lag)))
		case Warning:
			overloaded++
		}
	}
	if overloaded > 0 {
		problems = append(problems, Problem{Subject: "Loops"}.as(Warning, fmt.Sprintf("%d of %d overloaded", overloaded, len(loops)), ""))
	}
	return problems
}

func judgeServer(s, growth Server, when string) (problems []Problem) {
	about := Problem{Subject: "Server " + s.Server, Server: s.Server}
	overLimit := growth.Closes[eventloop.CauseOverLimit.String()]
	refused := format.Plural(overLimit, "client") + " refused by a limit " + when
	switch {
	case s.Full():
		problems = append(problems, about.as(Alarm, "it is full", "max_connections is "+format.Count(s.MaxConnections)))
	case overLimit > 0:
		problems = append(problems, about.as(Warning, refused, ""))
	}

	failed, n := pick(growth.Closes, layer4.CauseUpstreamUnavailable.String(), eventloop.CausePanic.String(), "handler_error")
	if n > 0 {
		problems = append(problems, about.as(Warning, format.Plural(n, "client")+" failed "+when, format.Commonest(failed)))
	}
	// The other reasons are a peer's doing, or what the config asks for.
	lost, n := pick(growth.Drops, drop.ReceiveBuffer.String(), drop.SendBuffer.String(), drop.SendError.String(),
		drop.TooLarge.String(), drop.QueueFull.String(), drop.OverLimit.String())
	if n > 0 {
		problems = append(problems, about.as(Warning, format.Plural(n, "datagram")+" dropped "+when, format.Commonest(lost)))
	}
	return problems
}

func pick(counts map[string]int64, names ...string) (picked map[string]int64, sum int64) {
	picked = map[string]int64{}
	for _, name := range names {
		if n := counts[name]; n > 0 {
			picked[name] = n
			sum += n
		}
	}
	return picked, sum
}

func judgeSettings(r Report) (problems []Problem) {
	s, cluster := r.Settings, "Cluster "+r.Settings.Cluster
	if s.Problem != "" {
		problems = append(problems, Problem{Subject: cluster, FailsCheck: true}.as(Alarm, "its storage fails", layer4.Printable(s.Problem)))
	}
	var quiet []string
	for _, instance := range s.Instances {
		if instance.Quiet {
			quiet = append(quiet, layer4.Printable(instance.Name))
		}
	}
	if len(quiet) > 0 && s.Problem == "" {
		problems = append(problems, Problem{Subject: cluster}.as(Warning, format.Plural(len(quiet), "instance")+" gone quiet", format.Few(quiet)))
	}
	if s.FileProblem != "" {
		problems = append(problems, Problem{Subject: "Bans, drains and weights"}.as(Warning, "their file fails", layer4.Printable(s.FileProblem)))
	}
	return problems
}
