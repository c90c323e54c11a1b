package checks

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func init() { caddy.RegisterModule(HTTP{}) }

const (
	successClass = 2
	// maxResponse leaves room for a head, and for the framing of small chunks, around what health_expect looks at.
	maxResponse = 8 * maxAnswer
)

// HTTP makes the request that health_uri names. It does not use a strict HTTP client, because many
// a check is answered by a shell script that gets its length or its line ends wrong.
type HTTP struct {
	request  http.Request // but for its Host, unless health_headers has one
	uri      string       // as written, since a placeholder's value may be a secret
	statuses []int
	expect   pattern
}

// CaddyModule implements caddy.Module.
func (HTTP) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.checks.http", New: func() caddy.Module { return new(HTTP) }}
}

// UseScript implements upstream.ScriptedCheck.
func (c *HTTP) UseScript(s upstream.Script) (err error) {
	method := cmp.Or(strings.ToUpper(s.Method), http.MethodGet)
	switch {
	case s.URI == "":
		return errors.New("health_protocol http needs a path; add for example health_uri /health")
	case s.Send != "":
		return errors.New("health_send and health_uri are two kinds of check; keep one")
	case len(s.Steps) > 0:
		return errStepsAlone
	case method == http.MethodHead && s.Expect != "":
		return errors.New("the answer to HEAD has no body for health_expect to match; remove one of the two")
	}
	for _, n := range s.Status {
		if (n < 2 || n > 5) && (n < 200 || n > 599) {
			return fmt.Errorf("health_status is %d; write a code from 200 to 599, or its first digit", n)
		}
	}
	c.uri, c.statuses = s.URI, s.Status
	if len(c.statuses) == 0 {
		c.statuses = []int{successClass}
	}
	c.expect, err = compilePattern("health_expect", "", s.Expect)
	if err != nil {
		return err
	}
	return c.compileRequest(method, s)
}

func (c *HTTP) compileRequest(method string, s upstream.Script) error {
	path, err := layer4.ExpandGlobals(s.URI)
	if err != nil {
		return fmt.Errorf("health_uri: %w", err)
	}
	if !strings.HasPrefix(path, "/") {
		return fmt.Errorf("health_uri: %q is not a path; write for example /health", path)
	}
	sample, header := httpclient.Request{Method: method, URL: "http://localhost" + path}, http.Header{}
	for name, values := range s.Headers {
		for _, value := range values {
			value, err = layer4.ExpandGlobals(value)
			if err != nil {
				return fmt.Errorf("health_headers: %w", err)
			}
			header.Add(name, value)
			sample.Header = append(sample.Header, httpclient.Field{Name: name, Value: value})
		}
	}
	request, err := http.NewRequest(method, sample.URL, nil)
	err = cmp.Or(sample.Validate(), err)
	if err != nil {
		return fmt.Errorf("health_uri, health_method and health_headers: %w", err)
	}
	header.Set("User-Agent", cmp.Or(header.Get("User-Agent"), "ioloop"))
	request.URL.RawQuery = strings.ReplaceAll(request.URL.RawQuery, " ", "%20")
	request.Header, request.Host, request.Close = header, header.Get("Host"), true
	c.request = *request
	return nil
}

// ValidateTarget implements upstream.TargetValidator.
func (c *HTTP) ValidateTarget(t *upstream.Target) error {
	if t.UDP {
		return errNeedsDatagram
	}
	return nil
}

// Start implements upstream.HealthCheck.
func (c *HTTP) Start(owner eventloop.Owner, t *upstream.Target) *eventloop.Future[struct{}] {
	request := c.request
	request.Host = cmp.Or(request.Host, hostField(t))
	return converse(owner, t, &httpDialogue{HTTP: c, unsent: &request})
}

func hostField(t *upstream.Target) string {
	_, port, _ := net.SplitHostPort(t.Address)
	switch {
	case t.Dialer.TLS != nil && t.ServerName != "":
		return net.JoinHostPort(t.ServerName, cmp.Or(port, "443"))
	case t.Network == "unix":
		return "localhost"
	}
	return t.Address
}

type httpDialogue struct {
	*HTTP
	unsent *http.Request
}

var (
	statusLine  = regexp.MustCompile(`^HTTP/\d(?:\.\d)? +(\d{3})\s`)
	interimHead = regexp.MustCompile(`^HTTP/1\.\d +1\d\d(?:\s(?s:.*?))??\n\r?\n`)
)

func (d *httpDialogue) next(in []byte) (consumed int, send string, passed bool, err error) {
	if d.unsent != nil {
		var request strings.Builder
		err, d.unsent = d.unsent.Write(&request), nil
		return 0, request.String(), false, err
	}
	for head := interimHead.Find(in); head != nil; head = interimHead.Find(in[consumed:]) {
		consumed += len(head)
	}
	passed, err = d.judge(in[consumed:])
	return consumed, "", passed, err
}

// judge returns false and no error while the response is not enough to go by.
func (d *httpDialogue) judge(response []byte) (passed bool, err error) {
	status := statusOf(response)
	switch {
	case status == 0 && bytes.Contains(response, []byte("\n")):
		return false, d.lacks(response)
	case status < http.StatusOK:
	case !slices.Contains(d.statuses, status) && !slices.Contains(d.statuses, status/100):
		return false, fmt.Errorf("%s %s answered with status %d", d.request.Method, d.uri, status)
	case d.expect.regexp == nil:
		return true, nil
	default:
		body, whole := bodyOf(response)
		if err := d.expect.judge(body); err == nil || whole {
			return err == nil, err
		}
	}
	if len(response) >= maxResponse {
		return false, d.lacks(response)
	}
	return false, nil
}

func (d *httpDialogue) lacks(response []byte) error {
	if statusOf(response) < http.StatusOK {
		return fmt.Errorf("the answer %.100q has no HTTP status", response)
	}
	body, _ := bodyOf(response)
	return d.expect.mismatch(body)
}

// statusOf returns 0 if the response does not begin with a status.
func statusOf(response []byte) (status int) {
	if match := statusLine.FindSubmatch(response); match != nil {
		status, _ = strconv.Atoi(string(match[1]))
	}
	return status
}

// bodyOf returns as much of the body as has come, and whether that is all that counts.
func bodyOf(response []byte) (body []byte, whole bool) {
	parsed, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(response)), nil)
	if err != nil {
		return nil, false
	}
	defer parsed.Body.Close()
	body, err = io.ReadAll(io.LimitReader(parsed.Body, maxAnswer))
	hasEnd := parsed.ContentLength >= 0 || len(parsed.TransferEncoding) > 0
	return body, len(body) == maxAnswer || err == nil && hasEnd
}
