package checks

import (
	"errors"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/escapes"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func init() { caddy.RegisterModule(TCP{}) }

var errNeedsDatagram = errors.New("a check of a UDP upstream must say what to send and what to expect; " +
	"write health_send and health_expect, health_protocol dns, or a health_port to check by TCP")

// TCP connects, and follows health_send and health_expect, or health_steps. For a UDP upstream it sends a datagram.
type TCP struct {
	steps []step // the first is health_send and health_expect, even if both are empty
}

type step struct {
	send   string
	expect pattern
}

// CaddyModule implements caddy.Module.
func (TCP) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.checks.tcp", New: func() caddy.Module { return new(TCP) }}
}

// UseScript implements upstream.ScriptedCheck.
func (c *TCP) UseScript(s upstream.Script) error {
	switch {
	case s.URI != "":
		return errors.New("health_protocol tcp and health_uri are two kinds of check; keep one")
	case len(s.Status) > 0 || len(s.Headers) > 0 || s.Method != "":
		return errors.New("health_status, health_method and health_headers are for an HTTP check; add for example health_uri /health")
	case len(s.Steps) > 0 && s.Send+s.Expect != "":
		return errStepsAlone
	}
	if err := c.addStep(upstream.Step{Send: s.Send, Expect: s.Expect}, "health_send", "health_expect", ""); err != nil {
		return err
	}
	for i, written := range s.Steps {
		option := fmt.Sprintf("step %d of health_steps", i+1)
		if (written.Send == "") == (written.Expect == "") {
			return fmt.Errorf("%s needs either send or expect; write a step for each", option)
		}
		// The rest of a line that has matched may come at any time, so a step cannot count on starting a line.
		if err := c.addStep(written, option, option, "(?m)"); err != nil {
			return err
		}
	}
	return nil
}

var errStepsAlone = errors.New("health_steps is a whole check; remove health_uri, health_send and health_expect")

func (c *TCP) addStep(written upstream.Step, sendOption, expectOption, flags string) error {
	send, err := escapes.Decode(written.Send)
	if err == nil {
		send, err = layer4.ExpandGlobals(send)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", sendOption, err)
	}
	expect, err := compilePattern(expectOption, flags, written.Expect)
	c.steps = append(c.steps, step{send, expect})
	return err
}

// ValidateTarget implements upstream.TargetValidator.
func (c *TCP) ValidateTarget(t *upstream.Target) error {
	if t.UDP && (c.steps[0].send == "" || c.steps[0].expect.regexp == nil) {
		return errNeedsDatagram
	}
	return nil
}

// Start implements upstream.HealthCheck.
func (c *TCP) Start(owner eventloop.Owner, t *upstream.Target) *eventloop.Future[struct{}] {
	// A message that is right for UDP is seldom right for TCP, as DNS shows, so the one check serves a pool that has both.
	if t.UDP {
		return askByDatagram(owner, t, c.steps[0].send, func(datagram []byte) (bool, error) {
			err := c.steps[0].expect.judge(datagram)
			return err == nil, err // another may come that matches
		})
	}
	return converse(owner, t, &script{steps: c.steps})
}

// A script is the steps that are left.
type script struct {
	steps []step
	sent  bool // the first has been
}

func (s *script) next(in []byte) (consumed int, send string, passed bool, err error) {
	for len(s.steps) > 0 {
		if !s.sent {
			send += s.steps[0].send
			s.sent = true
		}
		end, matches := s.steps[0].expect.find(in[consumed:])
		if !matches {
			if len(in)-consumed >= maxAnswer {
				err = s.lacks(in[consumed:])
			}
			return consumed, send, false, err
		}
		consumed += end
		s.steps, s.sent = s.steps[1:], false
	}
	return consumed, send, true, nil
}

func (s *script) lacks(in []byte) error { return s.steps[0].expect.mismatch(in) }

// A pattern is a regular expression over bytes. The zero value matches at once.
type pattern struct {
	regexp *regexp.Regexp
	option string // that names it in an error
}

func compilePattern(option, flags, text string) (pattern, error) {
	if text == "" {
		return pattern{}, nil
	}
	compiled, err := regexp.Compile(flags + runePerByte([]byte(text)))
	if err != nil {
		return pattern{}, fmt.Errorf("%s: %w; put a backslash before a character that is meant as itself", option, err)
	}
	return pattern{compiled, option}, nil
}

// find returns where the first match ends.
func (p pattern) find(answer []byte) (end int, matches bool) {
	if p.regexp == nil {
		return 0, true
	}
	text := runePerByte(answer[:min(len(answer), maxAnswer)])
	match := p.regexp.FindStringIndex(text)
	if match == nil {
		return 0, false
	}
	return utf8.RuneCountInString(text[:match[1]]), true
}

func (p pattern) judge(answer []byte) error {
	if _, matches := p.find(answer); !matches {
		return p.mismatch(answer)
	}
	return nil
}

func (p pattern) mismatch(answer []byte) error {
	return fmt.Errorf("the answer %.100q does not match %s", answer, p.option)
}

// runePerByte lets package regexp, which reads UTF-8, match bytes: \xff is then the byte 255.
func runePerByte(bytes []byte) string {
	runes := make([]rune, len(bytes))
	for i, b := range bytes {
		runes[i] = rune(b)
	}
	return string(runes)
}
