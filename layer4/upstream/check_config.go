package upstream

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/cespare/xxhash/v2"

	"github.com/caddy-ioloop/ioloop/layer4/dial"
)

const (
	defaultCheckInterval   = caddy.Duration(30 * time.Second)
	defaultPrimaryInterval = caddy.Duration(2 * time.Second)
	defaultCheckTimeout    = caddy.Duration(5 * time.Second)

	mysqlPort       = 3306
	plainMySQLCheck = "MySQL and MariaDB block a host that keeps connecting to port 3306 with no handshake, as this health check does; " +
		"write health_protocol mysql or, for another kind of server, health_protocol tcp"
)

// ActiveChecks ask each upstream at intervals whether it works. With no option set, a check only connects.
type ActiveChecks struct {
	// Interval is the time from one check to the next. Default: 30s, or 2s for a primary.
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

	// Protocol is the [HealthCheck] to use. Default: "http" if there is a URI, and otherwise "tcp".
	Protocol json.RawMessage `json:"protocol,omitempty" caddy:"namespace=ioloop.checks inline_key=name"`

	Script

	// CloseIfUnhealthy resets an upstream's open connections when it goes down.
	CloseIfUnhealthy bool `json:"close_if_unhealthy,omitempty"`

	module     HealthCheck
	moduleKey  string
	onePrimary bool
}

// A Script is what the checks "tcp" and "http" send and expect.
type Script struct {
	// Send is written to the upstream. It may hold \r, \n, \t, \\ and \xNN.
	Send string `json:"send,omitempty"`

	// Expect is a regular expression over bytes, which the answer, or an HTTP answer's body, must match.
	Expect string `json:"expect,omitempty"`

	// Steps are taken in order, on one connection, in place of Send and Expect.
	Steps []Step `json:"steps,omitempty"`

	// URI makes the check an HTTP request for this path.
	URI string `json:"uri,omitempty"`

	// Method is that request's. Default: GET.
	Method string `json:"method,omitempty"`

	// Headers are sent with that request.
	Headers map[string][]string `json:"headers,omitempty"`

	// Status has the HTTP statuses that pass, or their first digits. Default: 2.
	Status Statuses `json:"status,omitempty"`
}

// A Step of a check has one of its two fields.
type Step struct {
	// Send is as in [Script].
	Send string `json:"send,omitempty"`

	// Expect must match what has come since the last match. In it, ^ is the start of any line.
	Expect string `json:"expect,omitempty"`
}

// Statuses are HTTP statuses. In JSON, one needs no list around it.
type Statuses []int

// UnmarshalJSON implements json.Unmarshaler.
func (s *Statuses) UnmarshalJSON(encoded []byte) error {
	if bytes.HasPrefix(encoded, []byte("[")) {
		return json.Unmarshal(encoded, (*[]int)(s))
	}
	var one int
	err := json.Unmarshal(encoded, &one)
	if one != 0 {
		*s = Statuses{one}
	}
	return err
}

// MarshalJSON implements json.Marshaler.
func (s Statuses) MarshalJSON() ([]byte, error) {
	if len(s) == 1 {
		return json.Marshal(s[0])
	}
	return json.Marshal([]int(s))
}

func checkModules() moduleKind[HealthCheck] {
	return moduleKind[HealthCheck]{"ioloop.checks", "protocol", "name"}
}

func (a *ActiveChecks) provision(ctx caddy.Context) error {
	if err := cmp.Or(
		notNegative("health_interval", a.Interval), notNegative("health_timeout", a.Timeout),
		notNegative("health_rise", a.Rise), notNegative("health_fall", a.Fall), checkHealthPort(a.Port),
	); err != nil {
		return err
	}
	if a.TLS != nil {
		if err := a.TLS.Provision(ctx); err != nil {
			return fmt.Errorf("health_tls: %w", err)
		}
	}
	var err error
	a.module, a.moduleKey, err = a.loadModule(ctx, a.Script)
	if err != nil {
		return err
	}
	if check, ok := a.module.(PrimaryCheck); ok && check.WantsPrimary() {
		a.onePrimary, a.CloseIfUnhealthy, a.Interval = true, true, cmp.Or(a.Interval, defaultPrimaryInterval)
	}
	a.Interval, a.Timeout = cmp.Or(a.Interval, defaultCheckInterval), cmp.Or(a.Timeout, defaultCheckTimeout)
	a.Rise, a.Fall = cmp.Or(a.Rise, 1), cmp.Or(a.Fall, 1)
	return nil
}

func checkHealthPort(port int) error {
	if port < 0 || port > math.MaxUint16 {
		return fmt.Errorf("health_port is %d; write a number from 1 to 65535", port)
	}
	return nil
}

func (a *ActiveChecks) loadModule(ctx caddy.Context, script Script) (module HealthCheck, key string, err error) {
	config := a.Protocol
	switch {
	case config != nil:
	case script.URI != "":
		config = json.RawMessage(`{"name":"http"}`)
	default:
		config = json.RawMessage(`{"name":"tcp"}`)
	}
	module, name, err := checkModules().load(ctx, config)
	if err != nil {
		return nil, "", fmt.Errorf("health_protocol: %w", err)
	}
	if scripted, ok := module.(ScriptedCheck); ok {
		err = scripted.UseScript(script)
	} else if keyOf(script) != keyOf(Script{}) {
		err = fmt.Errorf("health_protocol %s is a whole check; remove health_send, health_expect, health_steps and the options for HTTP", name)
	}
	// A placeholder's value may change in a reload. The key is hashed, because it may hold a password.
	written := keyOf([]any{config, script})
	return module, fmt.Sprint(name, xxhash.Sum64String(written+caddy.NewReplacer().ReplaceKnown(written, ""))), err
}

// checkerFor returns the checks of the upstreams with the given options, or nil if a is.
func (a *ActiveChecks) checkerFor(ctx caddy.Context, o *Options) (c *checker, err error) {
	switch {
	case o.HealthURI != "" && (a == nil || a.URI == ""):
		return nil, errors.New("its health_uri takes the place of the proxy's; give the proxy one too")
	case o.HealthPort != 0 && a == nil:
		return nil, errors.New("its health_port is for active checks; give the proxy for example health_interval 5s")
	case a == nil:
		return nil, nil
	}
	c = &checker{ActiveChecks: a, module: a.module, moduleKey: a.moduleKey, port: cmp.Or(o.HealthPort, a.Port)}
	if o.HealthURI != "" {
		script := a.Script
		script.URI = o.HealthURI
		c.module, c.moduleKey, err = a.loadModule(ctx, script)
	}
	return c, cmp.Or(err, checkHealthPort(o.HealthPort))
}

// isPlain reports whether a check sends nothing, and nobody has said that it should be so.
func (a *ActiveChecks) isPlain() bool {
	return a.Protocol == nil && a.Send == "" && a.URI == "" && len(a.Steps) == 0
}

// keyOf returns options in a form that can be compared.
func keyOf(options any) string {
	text, _ := json.Marshal(options) // all of which came from JSON
	return string(text)
}
