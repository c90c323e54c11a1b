package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Shows servers, upstreams, lookup caches and loops", Args: cobra.NoArgs}
	watching := cmd.Flags().BoolP("watch", "w", false, "Keep showing it, with rates")
	interval := cmd.Flags().Duration("interval", time.Second, "Time between updates; implies --watch")
	all := cmd.Flags().Bool("all", false, "Show every row, however many")
	return apiCommand(cmd, func(c *client, _ []string) error {
		switch {
		case *interval <= 0:
			return errors.New("--interval must be above 0; write for example 2s")
		case *watching || cmd.Flags().Changed("interval"):
			return watch(c, *interval, *all)
		}
		return show(c, http.MethodGet, statusPath, nil, func(now status) string {
			return openScreen().unclipped().render(statusView{now: now, all: *all}.lines())
		})
	})
}

// watch runs until it is interrupted. Once it has had an answer, it outlasts a restart of Caddy.
func watch(c *client, interval time.Duration, all bool) error {
	var last *status
	for tick := time.Tick(interval); ; <-tick {
		var now status
		frame, err := c.request(http.MethodGet, statusPath, nil)
		if err == nil {
			err = json.Unmarshal(frame, &now)
		}
		switch {
		case err != nil && last == nil:
			return err
		case err != nil && c.json:
			fmt.Fprintln(os.Stderr, err)
			continue
		case err != nil:
			frame = openScreen().frame([]line{{alarm, "No answer since " + last.Time.Local().Format(time.TimeOnly)}, {plain, err.Error()}})
		case !c.json:
			frame = openScreen().frame(statusView{now: now, before: last, rates: true, all: all}.lines())
			fallthrough
		default:
			last = &now
		}
		if _, err := os.Stdout.Write(frame); err != nil {
			return err
		}
	}
}
