package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/spf13/cobra"

	"github.com/caddy-ioloop/ioloop/admin/internal/version"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/upgrade"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const (
	upgradePath           = "/ioloop/upgrade"
	defaultUpgradeTimeout = time.Minute
)

type upgradeRequest struct {
	Drain   *caddy.Duration `json:"drain,omitempty"`
	Timeout caddy.Duration  `json:"timeout,omitempty"`
}

func postUpgrade(r *http.Request) (any, error) {
	var request upgradeRequest
	if r.ContentLength != 0 && !readBody(r, &request) || request.Timeout < 0 || request.Drain != nil && *request.Drain < 0 {
		return nil, refusal(http.StatusBadRequest, errors.New(`the body may be empty, or have durations; send for example {"drain": "1h", "timeout": "1m"}`))
	}
	admin := r.Context().Value(http.ServerContextKey).(*http.Server)
	options := upgrade.Options{
		Config: func() (json.RawMessage, error) { return runningConfig(admin, r) },
		Admin:  admin,
		Drain:  (*time.Duration)(request.Drain), Timeout: defaultUpgradeTimeout, Version: version.Own().Ioloop,
	}
	if request.Timeout > 0 {
		options.Timeout = time.Duration(request.Timeout)
	}
	flags := parseRunFlags(upgrade.RunArgs())
	options.PIDFile = flags.pidFile
	if flags.watch {
		return nil, refusal(http.StatusConflict, errors.New("this Caddy runs with --watch, which the new process would not go on with; restart it instead"))
	}
	upgraded, err := upgrade.Of(root.Process()).Upgrade(options)
	if err != nil {
		return nil, refusal(http.StatusConflict, err)
	}
	return upgraded, nil
}

// runningConfig asks the admin endpoint that r came to, with r's credentials. Caddy has no other way to give it out.
func runningConfig(admin *http.Server, r *http.Request) (json.RawMessage, error) {
	get := r.Clone(r.Context())
	get.Method, get.URL, get.Body, get.ContentLength = http.MethodGet, &url.URL{Path: "/config/"}, http.NoBody, 0
	get.RequestURI = get.URL.Path
	answer := &recorder{header: http.Header{}, status: http.StatusOK}
	admin.Handler.ServeHTTP(answer, get)
	if answer.status != http.StatusOK {
		return nil, fmt.Errorf("cannot read the running config: %s", bytes.TrimSpace(answer.Bytes()))
	}
	return answer.Bytes(), nil
}

type recorder struct {
	bytes.Buffer
	header http.Header
	status int
}

func (r *recorder) Header() http.Header    { return r.header }
func (r *recorder) WriteHeader(status int) { r.status = status }

func upgradeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "upgrade", Short: "Replaces the running process with the binary now at its path, losing no client", Args: cobra.NoArgs}
	drain := cmd.Flags().String("drain", "", "How long the old process may serve its open connections, such as 1h; by default until they end")
	timeout := cmd.Flags().String("timeout", "1m", "How long the new process may take to serve")
	return apiCommand(cmd, func(c *client, _ []string) error {
		var request upgradeRequest
		if cmd.Flags().Changed("drain") {
			length, err := caddy.ParseDuration(*drain)
			if err != nil || length < 0 {
				return fmt.Errorf("--drain: %q is not a duration; write for example 1h", *drain)
			}
			request.Drain = new(caddy.Duration(length))
		}
		var ok bool
		request.Timeout, ok = directive.ParseDuration(*timeout)
		if !ok {
			return fmt.Errorf("--timeout: %q is not a duration above 0; write for example 1m", *timeout)
		}
		return show(c, http.MethodPost, upgradePath, request, func(u upgrade.Upgraded) string {
			return layer4.Printable(fmt.Sprintf("Process %d now serves, with ioloop %s from %s.", u.PID, u.Version, u.Binary)) +
				fmt.Sprintf("\nThe old process %d has %s left%s.\n",
					u.Old.PID, plural(u.Old.Connections, "connection"), textIf(request.Drain != nil, ", for at most "+*drain))
		})
	})
}

func (v statusView) oldProcesses() *table {
	t := newTable("OLD PROCESS", "VERSION", ">OPEN", ">FOR", ">LEFT")
	for _, old := range v.now.OldProcesses {
		t.add(plain, strconv.Itoa(old.PID), old.Version, count(old.Connections), duration(v.now.Time.Sub(old.Since).Seconds()),
			orDash(textIf(!old.Until.IsZero(), duration(max(old.Until.Sub(v.now.Time), 0).Seconds()))))
	}
	return t
}
