package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddy-ioloop/ioloop/admin/internal/format"
	"github.com/caddy-ioloop/ioloop/admin/internal/status"
	"github.com/caddy-ioloop/ioloop/layer4"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Shows servers, upstreams, lookup caches and loops", Args: cobra.NoArgs}
	watching := cmd.Flags().BoolP("watch", "w", false, "Keep showing it, with rates")
	interval := cmd.Flags().Duration("interval", time.Second, "Time between updates; implies --watch")
	all := cmd.Flags().Bool("all", false, "Show every row, however many")
	check := cmd.Flags().Bool("check", false, "Exit with 1 if a pool has no available upstream, a loop is stuck or the cluster's storage fails")
	return apiCommand(cmd, func(c *client, _ []string) error {
		watching := *watching || cmd.Flags().Changed("interval")
		switch {
		case *interval <= 0:
			return errors.New("--interval must be above 0; write for example 2s")
		case watching && *check:
			return errors.New("--check looks once, and --watch goes on; leave one out")
		case watching:
			return watch(c, *interval, *all)
		}
		output, now, err := askStatus(c)
		if err != nil {
			return err
		}
		if !c.json {
			output = []byte(openScreen().unclipped().render(statusView{now: now, all: *all}.lines()))
		}
		_, err = os.Stdout.Write(output)
		if err == nil && *check {
			return failedCheck(now.Problems)
		}
		return err
	})
}

func askStatus(c *client) (encoded []byte, now status.Report, err error) {
	encoded, err = c.request(http.MethodGet, statusPath, nil)
	if err == nil {
		err = json.Unmarshal(encoded, &now)
	}
	return encoded, now, err
}

func failedCheck(problems []status.Problem) error {
	var failed []string
	for _, p := range problems {
		if p.FailsCheck {
			failed = append(failed, p.Subject+": "+p.Text)
		}
	}
	if len(failed) == 0 {
		return nil
	}
	return errors.New(layer4.Printable(format.Few(failed)))
}

// watch runs until it is interrupted. Once it has had an answer, it outlasts a restart of Caddy.
func watch(c *client, interval time.Duration, all bool) error {
	var last *status.Report
	for tick := time.Tick(interval); ; <-tick {
		frame, now, err := askStatus(c)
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
