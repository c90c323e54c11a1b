//go:build linux

package fetch_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestFetchLineStaysTextInEveryPlace(t *testing.T) {
	t.Parallel()
	body := func(r *http.Request) []byte { all, _ := io.ReadAll(r.Body); return all }
	texts := []string{"a b+c", `"},"x":"\`, "a&x=1;y#z?", "%2e%2e%2f%", "{env.HOME}{l4.line}", "é/世界@:", "...", "a..b"}
	for name, place := range map[string]struct {
		target        string
		options       []string
		read          func(*http.Request) any // the line, amid what must surround it
		around        string
		also, refused []string
	}{
		"path": {
			target: "/p/{l4.line}/q", read: func(r *http.Request) any { return r.URL.Path + "|" + r.URL.RawQuery }, around: "/p/%s/q|",
			also: []string{"\x00\r\xff"}, refused: []string{".", "..", "../admin", `a\..\b`, "a/."},
		},
		"query": {
			target: "/?q={l4.line}&x=0", read: func(r *http.Request) any { return r.URL.Query() }, around: "map[q:[%s] x:[0]]",
			also: []string{"..", "\x00\r\xff"},
		},
		"header": {
			options: []string{"header X-Line <{l4.line}>"}, read: func(r *http.Request) any { return r.Header["X-Line"] }, around: "[<%s>]",
			refused: []string{"a\rX-Admin: 1", "\x00", "a\tb", "\x7f"},
		},
		"JSON": {
			options: []string{"method POST", `header content-type "Application/JSON; charset=utf-8"`, "body `{\"q\": \"{l4.line}\", \"x\": {\"y\": 0}}`"},
			read:    func(r *http.Request) (value any) { json.Unmarshal(body(r), &value); return value }, around: "map[q:%s x:map[y:0]]",
			also: []string{"\x00\r\t."}, refused: []string{"\xff"},
		},
		"form": {
			options: []string{"method POST", "header Content-Type application/x-www-form-urlencoded", "body q={l4.line}&x=0"},
			read:    func(r *http.Request) any { r.ParseForm(); return r.PostForm }, around: "map[q:[%s] x:[0]]",
		},
		"whole body": {
			options: []string{"method PUT", "body {l4.line}"}, read: func(r *http.Request) any { return string(body(r)) }, around: "%s",
			also: []string{"\x00\r\xff"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			service := startWebService(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, place.read(r)) })
			client := harness.Serve(t, httpDirective("fetch", service.URL+place.target, place.options...)).Dial()
			for _, line := range place.refused {
				client.Send(line + "\n")
				client.Expect(fetchFrame(400, "bad line"))
			}
			service.expectRequests(0)
			for _, line := range append(place.also, texts...) {
				client.Send(line + "\n")
				client.Expect(fetchFrame(200, fmt.Sprintf(place.around, line)))
			}
		})
	}
}

func TestFetchAndLookupConfigMistakesGetAdvice(t *testing.T) {
	t.Parallel()
	const url, isJSON = "http://127.0.0.1:1", "header Content-Type application/json"
	server := harness.Serve(t, "reverse_echo")
	for directive, advice := range map[string]string{
		"fetch":                                   "takes one URL",
		"fetch 127.0.0.1/{l4.line}":               "http://",
		"fetch ftp://127.0.0.1/":                  "must start with http:// or https://",
		"fetch {l4.line}":                         "choose the scheme, host or port",
		"fetch http://{l4.line}.localhost/":       "choose the scheme, host or port",
		"fetch " + url + "{l4.line}":              "choose the scheme, host or port",
		"fetch " + url + "/?a=1&{l4.line}":        "make it a value",
		"fetch " + url + "/a#{l4.line}":           "never sent",
		"fetch " + url + "/%2{l4.line}":           "%25",
		"fetch " + url + "/{l4.lime}":             "did you mean {l4.line}",
		"fetch " + url + "/{line}":                "no placeholder {line}",
		"lookup " + url + "/{l4.line}":            "no placeholder {l4.line} here",
		"lookup http://{l4.tls.server_name}:1/ok": "choose the scheme, host or port",

		httpDirective("fetch", url, "header Host {l4.line}"):                                   "choose the site",
		httpDirective("fetch", url, "header {l4.line} x"):                                      "not a header's name",
		httpDirective("fetch", url, "header Content-Length 1"):                                 "leave it out",
		httpDirective("fetch", url, "header Host a", "header Host b"):                          "give it once",
		httpDirective("fetch", url, "method {l4.conn.id}"):                                     "read when the config loads",
		httpDirective("fetch", url, "header X"):                                                "a name and one value",
		httpDirective("fetch", url, "body a{l4.line}"):                                         "add header Content-Type",
		httpDirective("fetch", url, isJSON, "body [{l4.line}]"):                                "inside strings",
		httpDirective("fetch", url, isJSON, "body `\"\\u00{l4.line}\"`"):                       "inside strings",
		httpDirective("fetch", url, "method G/T"):                                              "such as GET",
		httpDirective("fetch", url, "pipeline 4"):                                              "has no {l4.line}",
		httpDirective("fetch", url, "reply json"):                                              "framed, body",
		httpDirective("fetch", url, "tls_insecure_skip_verify"):                                "https://",
		httpDirective("lookup", url, "stale_if_error 1m"):                                      "need a cache",
		httpDirective("lookup", url, "cach 1m"):                                                "did you mean cache",
		httpDirective("lookup", "https://127.0.0.1:1", "tls_server_name {l4.tls.server_name}"): "a fixed name",
	} {
		harness.ExpectError(t, server.TryReload(server.Config(directive)), advice)
	}
}
