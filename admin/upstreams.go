package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/upgrade"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

const (
	drainPoll = 100 * time.Millisecond
	// shownUnavailable is how many of its upstreams a pool's row names.
	shownUnavailable = 3
)

func listUpstreams(*http.Request) (any, error) { return allUpstreams(), nil }

// allUpstreams counts the connections of old processes too: an upstream is not drained while it has those.
func allUpstreams() []upstream.Status {
	all, old := upstream.Upstreams(), upgrade.Of(root.Process()).OldProcesses()
	for i := range all {
		all[i].Connections += connectionsTo(all[i].Address, old)
	}
	return all
}

func connectionsTo(address string, old []upgrade.OldProcess) (n int) {
	for _, p := range old {
		n += int(p.Upstreams[address])
	}
	return n
}

func readyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ready <upstream>", Short: "Lets a drained upstream have connections again", Args: oneArg}
	return apiCommand(cmd, func(c *client, args []string) error {
		return show(c, http.MethodPost, readyPath, upstreamName{args[0]}, describeDrain)
	})
}

func drainCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "drain <upstream>", Short: "Stops new connections to an upstream, until ready", Args: oneArg}
	wait := cmd.Flags().Bool("wait", false, "Return when its connections have gone")
	timeout := cmd.Flags().Duration("timeout", 0, "With --wait, fail after this long")
	return apiCommand(cmd, func(c *client, args []string) error {
		if cmd.Flags().Changed("timeout") && (!*wait || *timeout <= 0) {
			return fmt.Errorf("--timeout bounds --wait; write for example drain %s --wait --timeout 5m", args[0])
		}
		if !*wait {
			return show(c, http.MethodPost, drainPath, upstreamName{args[0]}, describeDrain)
		}
		drain, err := ask[upstream.Drain](c, http.MethodPost, drainPath, upstreamName{args[0]})
		if err != nil {
			return err
		}
		if !c.json {
			fmt.Print(describeDrain(drain))
		}
		if drain.Status, err = awaitDrain(c, drain.Status, *timeout); err != nil {
			return err
		}
		if c.json {
			encoded, _ := json.Marshal(drain) // which came from JSON
			_, err = os.Stdout.Write(append(asciiJSON(encoded), '\n'))
		} else {
			_, err = fmt.Printf("%s has no connections left.\n", layer4.Printable(drain.Address))
		}
		return err
	})
}

func ask[T any](c *client, method, path string, body any) (answer T, err error) {
	encoded, err := c.request(method, path, body)
	if err == nil {
		err = json.Unmarshal(encoded, &answer)
	}
	return answer, err
}

// awaitDrain outlasts a few requests that fail, as some do while a reload replaces the admin endpoint.
func awaitDrain(c *client, u upstream.Status, timeout time.Duration) (upstream.Status, error) {
	const maxFailures = 10
	name, began := layer4.Printable(u.Address), time.Now()
	for failures := 0; u.Connections > 0; {
		if timeout > 0 && time.Since(began) >= timeout {
			return u, fmt.Errorf("%s still has %s after %v, and goes on draining", name, plural(u.Connections, "connection"), timeout)
		}
		time.Sleep(drainPoll)
		all, err := ask[[]upstream.Status](c, http.MethodGet, upstreamsPath, nil)
		if failures++; err != nil && failures == maxFailures {
			return u, err
		} else if err != nil {
			continue
		}
		failures, u.Connections = 0, 0
		if i := slices.IndexFunc(all, func(other upstream.Status) bool { return other.Address == u.Address }); i >= 0 {
			u = all[i]
		}
		if !u.Draining && !u.Removed {
			return u, fmt.Errorf("%s is no longer draining, and may get new connections", name)
		}
	}
	return u, nil
}

func describeDrain(d upstream.Drain) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s is %s, with %s open.\n", layer4.Printable(d.Address), upstreamState(d.Status), plural(d.Connections, "connection"))
	for _, place := range d.LastOf {
		fmt.Fprintf(&text, "No other upstream is left for %s: its new clients will now fail.\n", layer4.Printable(place.String()))
	}
	return text.String()
}

func exhaustedPools(pools []upstream.PoolStatus) (n int) {
	for _, p := range pools {
		if p.Available == 0 {
			n++
		}
	}
	return n
}

func (v statusView) pools() *table {
	t := newTable("POOL", ">AVAILABLE", ">WAITING", "NOT AVAILABLE")
	for _, p := range v.now.Pools {
		var unavailable []string
		for _, u := range p.Upstreams {
			if u.State != upstream.Up || u.Draining {
				unavailable = append(unavailable, u.Address+textIf(u.Backup, " (backup)"))
			}
		}
		if len(unavailable) > shownUnavailable {
			unavailable = append(unavailable[:shownUnavailable], "...")
		}
		if p.Reason != "" {
			unavailable = append(unavailable, p.Reason)
		}
		t.add(poolStyle(p), p.Server+" route "+p.Route, count(p.Available)+" of "+count(len(p.Upstreams)), count(p.Waiting), strings.Join(unavailable, ", "))
	}
	return t
}

func poolStyle(p upstream.PoolStatus) style {
	switch {
	case p.Available == 0:
		return alarm
	case p.Waiting > 0 || p.Reason != "":
		return warning
	}
	return plain
}

var healthStyles = map[upstream.Health]style{upstream.Failing: warning, upstream.Checking: warning, upstream.Down: alarm}

func upstreamStyle(u upstream.Status) style {
	if u.Draining {
		return max(healthStyles[u.State], warning)
	}
	return healthStyles[u.State]
}

func (v statusView) upstreams() *table {
	t := newTable("UPSTREAM", "STATE", ">FOR", ">OPEN", "REASON")
	for _, u := range v.now.Upstreams {
		t.add(upstreamStyle(u), u.Address, upstreamState(u), duration(v.now.Time.Sub(u.Since).Seconds()), count(u.Connections), shortReason(u.Address, u.Reason))
	}
	return t
}

// shortReason leaves out what the row already says, so that the rest fits on the screen.
func shortReason(address, reason string) string {
	reason = strings.TrimPrefix(strings.TrimPrefix(reason, "dial tcp "+address+": "), "connect: ")
	return strings.TrimSuffix(reason, ": i/o timeout")
}

// upstreamState has trouble in capitals, which stand out without colour too.
func upstreamState(u upstream.Status) string {
	state := string(u.State)
	if u.State != upstream.Up {
		state = strings.ToUpper(state)
	}
	return state + textIf(u.Draining, " and draining")
}
