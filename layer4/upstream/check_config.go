package upstream

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/internal/escapes"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
)

const (
	defaultCheckInterval = caddy.Duration(30 * time.Second)
	defaultCheckTimeout  = caddy.Duration(5 * time.Second)
	successClass         = 2
)

// ActiveChecks ask each upstream at intervals whether it works. With no option set, a check only connects.
type ActiveChecks struct {
	// Interval is the time from one check to the next. Default: 30s.
	Interval caddy.Duration `json:"interval,omitempty"`

	// Timeout bounds a whole check. Default: 5s.
	Timeout caddy.Duration `json:"timeout,omitempty"`

	// Port is checked in place of the upstream's own, without its TLS or a PROXY header.
	Port int `json:"port,omitempty"`

	// TLS, if set, encrypts the checks of Port.
	TLS *dial.TLS `json:"tls,omitempty"`

	// Rise is how many checks in a row must pass to bring an upstream up. Default: 1.
	Rise int `json:"rise,omitempty"`

	// Fall is how many checks in a row must fail to take an upstream down. Default: 1.
	Fall int `json:"fall,omitempty"`

	// Send is written to the upstream. It may hold \r, \n, \t, \\ and \xNN.
	Send string `json:"send,omitempty"`

	// Expect is a regular expression over bytes, which the answer, or an HTTP answer's body, must match.
	Expect string `json:"expect,omitempty"`

	// Steps are taken in order, on one connection, in place of Send and Expect.
	Steps []Step `json:"steps,omitempty"`

	// URI makes the check an HTTP GET of this path.
	URI string `json:"uri,omitempty"`

	// Headers are sent with that request.
	Headers map[string][]string `json:"headers,omitempty"`

	// Status is the HTTP status to expect, or its first digit. Default: 2.
	Status int `json:"status,omitempty"`

	// CloseIfUnhealthy resets an upstream's open connections when it goes down.
	CloseIfUnhealthy bool `json:"close_if_unhealthy,omitempty"`

	overUDP bool
	steps   []step // the first is Send and Expect, even if both are empty
	path    string
	header  []httpclient.Field
}

// A Step of a check has one of its two fields.
type Step struct {
	// Send is as in [ActiveChecks].
	Send string `json:"send,omitempty"`

	// Expect must match what has come since the last match. In it, ^ is the start of any line.
	Expect string `json:"expect,omitempty"`
}

type step struct {
	send   string
	expect *regexp.Regexp
	option string // that names expect in an error
}

func (a *ActiveChecks) provision(ctx caddy.Context) error {
	if err := cmp.Or(
		notNegative("health_interval", a.Interval), notNegative("health_timeout", a.Timeout),
		notNegative("health_rise", a.Rise), notNegative("health_fall", a.Fall),
	); err != nil {
		return err
	}
	switch {
	case a.Port < 0 || a.Port > math.MaxUint16:
		return fmt.Errorf("health_port is %d; write a number from 1 to 65535", a.Port)
	case a.URI == "" && (a.Status != 0 || len(a.Headers) > 0):
		return errors.New("health_status and health_headers are for an HTTP check; add for example health_uri /health")
	case a.URI != "" && a.Send != "":
		return errors.New("health_send and health_uri are two kinds of check; keep one")
	case len(a.Steps) > 0 && a.URI+a.Send+a.Expect != "":
		return errors.New("health_steps is a whole check; remove health_uri, health_send and health_expect")
	case a.TLS != nil && a.Port == 0:
		return errors.New("health_tls is for a health_port, as other checks use the upstream's own TLS; add one, or remove it")
	case a.Status != 0 && !isStatus(a.Status):
		return fmt.Errorf("health_status is %d; write a code from 200 to 599, or its first digit", a.Status)
	}
	a.Interval, a.Timeout = cmp.Or(a.Interval, defaultCheckInterval), cmp.Or(a.Timeout, defaultCheckTimeout)
	a.Rise, a.Fall, a.Status = cmp.Or(a.Rise, 1), cmp.Or(a.Fall, 1), cmp.Or(a.Status, successClass)

	if a.TLS != nil {
		if err := a.TLS.Provision(ctx); err != nil {
			return fmt.Errorf("health_tls: %w", err)
		}
	}
	if err := a.addStep(Step{a.Send, a.Expect}, "health_send", "health_expect", ""); err != nil {
		return err
	}
	for i, s := range a.Steps {
		option := fmt.Sprintf("step %d of health_steps", i+1)
		if (s.Send == "") == (s.Expect == "") {
			return fmt.Errorf("%s needs either send or expect; write a step for each", option)
		}
		// The rest of a line that has matched may come at any time, so a step cannot count on starting a line.
		if err := a.addStep(s, option, option, "(?m)"); err != nil {
			return err
		}
	}
	if a.URI != "" {
		return a.provisionHTTP()
	}
	return nil
}

func (a *ActiveChecks) addStep(s Step, sendOption, expectOption, flags string) (err error) {
	compiled := step{option: expectOption}
	if compiled.send, err = escapes.Decode(s.Send); err == nil {
		compiled.send, err = layer4.ExpandGlobals(compiled.send)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", sendOption, err)
	}
	if s.Expect != "" {
		if compiled.expect, err = regexp.Compile(flags + runePerByte([]byte(s.Expect))); err != nil {
			return fmt.Errorf("%s: %w; put a backslash before a character that is meant as itself", expectOption, err)
		}
	}
	a.steps = append(a.steps, compiled)
	return nil
}

// withURI returns the same checks, for an upstream that has a health_uri of its own.
func (a *ActiveChecks) withURI(uri string) (*ActiveChecks, error) {
	if a == nil || a.URI == "" {
		return nil, errors.New("its health_uri takes the place of the proxy's; give the proxy one too")
	}
	own := *a
	own.URI, own.header = uri, nil
	return &own, own.provisionHTTP()
}

func isStatus(n int) bool { return 2 <= n && n <= 5 || 200 <= n && n <= 599 }

func (a *ActiveChecks) provisionHTTP() (err error) {
	if a.path, err = layer4.ExpandGlobals(a.URI); err != nil {
		return fmt.Errorf("health_uri: %w", err)
	}
	if !strings.HasPrefix(a.path, "/") {
		return fmt.Errorf("health_uri: %q is not a path; write for example /health", a.path)
	}
	for _, name := range slices.Sorted(maps.Keys(a.Headers)) {
		for _, value := range a.Headers[name] {
			if value, err = layer4.ExpandGlobals(value); err != nil {
				return fmt.Errorf("health_headers: %w", err)
			}
			a.header = append(a.header, httpclient.Field{Name: name, Value: value})
		}
	}
	return nil
}

// suits returns an error if e cannot be checked in this way.
func (a *ActiveChecks) suits(e *entry) error {
	switch {
	case a.Port != 0 && e.target.network == "unix":
		return errors.New("a Unix socket has no health_port; remove that option")
	case a.Port == 0 && !e.plan.HasFixedName():
		return errors.New("a health check has no client to fill in tls_server_name; write a fixed name, or add a health_port")
	case a.TLS != nil && a.TLS.FixedClient(e.tlsHost) == nil:
		return errors.New("health_tls has no client to fill in tls_server_name; write a fixed name")
	case a.URI != "":
		request := a.request(e)
		if err := request.Validate(); err != nil {
			return fmt.Errorf("health_uri and health_headers: %w", err)
		}
	}
	return nil
}

// key is the same for checks of one address that ask the same thing in the same way, however often.
// Two routes may ask different things of one server: whether it is the primary, and whether it is a replica.
func (a *ActiveChecks) key(e *entry) string {
	parts := []any{a.Port, a.Expect, a.Steps, a.path, a.header, a.Status, e.dialKey(a.Port == 0 && !a.overUDP)}
	if a.overUDP {
		parts = append(parts, "udp", e.pool.config.HeaderVersion())
	}
	for _, s := range a.steps {
		parts = append(parts, []byte(s.send))
	}
	if a.TLS != nil {
		parts = append(parts, a.TLS.Key(), e.tlsHost)
	}
	return keyOf(parts)
}

// keyOf returns options in a form that can be compared.
func keyOf(options any) string {
	text, _ := json.Marshal(options) // all of which came from JSON
	return string(text)
}

// runePerByte lets package regexp, which reads UTF-8, match bytes: \xff is then the byte 255.
func runePerByte(bytes []byte) string {
	runes := make([]rune, len(bytes))
	for i, b := range bytes {
		runes[i] = rune(b)
	}
	return string(runes)
}
