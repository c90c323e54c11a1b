package main

import (
	"embed"
	"net"
	"os"
	"os/exec"
	"sync"
	"text/template"
)

// A program is a server that can be measured.
type program struct {
	install   string // advice for when it is not installed
	installed func() bool
	config    string // its template in subjects/, rendered to rig.Config; without one, that holds the rig as JSON
	command   func(*rig) []string
	verbatim  bool // it echoes without reversing
}

// A subject is a program, with a change to the workload's scenario or with none.
type subject struct {
	*program
	vary func(*scenario)
}

var subjects = map[string]subject{
	"ioloop":           {program: ioloop},
	"ioloop-wrapper":   {ioloop, func(s *scenario) { s.Wrapper = true }},
	"ioloop-logged":    {ioloop, func(s *scenario) { s.Logged = true }},
	"ioloop-lookup":    {ioloop, func(s *scenario) { s.Lookup = true }},
	"ioloop-cached":    {ioloop, func(s *scenario) { s.Lookup, s.Cached = true, true }},
	"ioloop-quic":      {ioloop, func(s *scenario) { s.UDP.ByName = true }},
	"ioloop-rated":     {ioloop, func(s *scenario) { s.Limits.RatePerIP = 1_000_000 }},
	"ioloop-limited":   {ioloop, func(s *scenario) { s.Limits.Handler = true }},
	"ioloop-listed":    {ioloop, func(s *scenario) { s.Limits.List = true }},
	"ioloop-bans":      {ioloop, func(s *scenario) { s.Limits.Bans = true }},
	"ioloop-refusing":  {ioloop, func(s *scenario) { s.Limits.ClientBanned = true }},
	"ioloop-sticky":    {ioloop, func(s *scenario) { s.Sticky = true }},
	"ioloop-throttled": {ioloop, func(s *scenario) { s.Throttled = true }},
	"ioloop-visited":   {ioloop, func(s *scenario) { s.Clients = 1 }},
	"ioloop-900":       {ioloop, func(s *scenario) { s.Clients = 900 }},
	"eventloop":        {program: builtIn("eventloop")},
	"caddy":            {program: ioloop}, // for a site, the same binary runs with no ioloop configured
	"caddy-l4":         {program: caddyL4},
	"nginx":            {program: nginx},
	"nginx-tuned":      {nginx, tune},
	"haproxy":          {program: haproxy},
	"haproxy-tuned":    {haproxy, tune},
	"floor":            {program: floor},
	"floor-splice":     {floor, tune},
	"tornado":          {program: tornado},
	"goroutines":       {program: builtIn("goroutines")},
	"gnet":             {program: builtIn("gnet")},
	"net/http":         {program: builtIn("net/http")},
	"fasthttp":         {program: builtIn("fasthttp")},
}

func tune(s *scenario) { s.Tuned = true }

//go:embed subjects
var configFiles embed.FS

var configs = template.Must(template.ParseFS(configFiles, "subjects/*.tmpl"))

//go:embed subjects/tornado_server.py
var tornadoServer string

var ioloop = &program{
	install:   "run make build, or give -caddy",
	installed: func() bool { return executable(*caddyBinary) },
	config:    "ioloop.tmpl",
	command: func(r *rig) []string {
		return []string{*caddyBinary, "run", "--adapter", "caddyfile", "--config", r.Config}
	},
}

const baseline = "baseline"

// baselineOf is the same subject, run by the binary that -baseline names. It reports false for one that is no Caddy.
func baselineOf(own subject) (subject, bool) {
	earlier := *own.program
	earlier.install = "it does not start with the config of some workloads"
	earlier.command = func(r *rig) []string { return append([]string{*baselineBinary}, own.command(r)[1:]...) }
	return subject{&earlier, own.vary}, own.command(&rig{})[0] == *caddyBinary
}

var caddyL4 = &program{
	install:   "xcaddy build --with github.com/mholt/caddy-l4@v0.1.2, and give -caddy-l4",
	installed: func() bool { return executable(*caddyL4Binary) },
	config:    "caddy-l4.tmpl",
	command:   func(r *rig) []string { return []string{*caddyL4Binary, "run", "--config", r.Config} },
}

var nginx = &program{
	install: "apt install nginx-light libnginx-mod-stream, and have /usr/sbin in PATH",
	installed: func() bool {
		_, err := os.Stat("/usr/lib/nginx/modules/ngx_stream_module.so")
		return err == nil && executable("nginx")
	},
	config:  "nginx.tmpl",
	command: func(r *rig) []string { return []string{"nginx", "-e", "stderr", "-c", r.Config} },
}

var haproxy = &program{
	install:   "apt install haproxy, and have /usr/sbin in PATH",
	installed: func() bool { return executable("haproxy") },
	config:    "haproxy.tmpl",
	command:   func(r *rig) []string { return []string{"haproxy", "-db", "-f", r.Config} },
}

var floor = &program{
	install:   "give -floor",
	installed: func() bool { return executable(*floorBinary) },
	verbatim:  true,
	command: func(r *rig) []string {
		mode, upstream := "copy", "0"
		if r.Tuned {
			mode = "splice"
		}
		if r.Service == proxy {
			_, upstream, _ = net.SplitHostPort(r.Upstream)
		}
		return []string{*floorBinary, mode, r.Port, upstream}
	},
}

var tornado = &program{
	install:   "apt install python3-tornado",
	installed: sync.OnceValue(func() bool { return exec.Command(*pythonBinary, "-c", "import tornado").Run() == nil }),
	command:   func(r *rig) []string { return []string{*pythonBinary, "-c", tornadoServer, r.Config} },
}

// builtIn is one of goServers, run by a second copy of this binary.
func builtIn(name string) *program {
	return &program{
		installed: func() bool { return true },
		command:   func(r *rig) []string { return []string{os.Args[0], "serve", name, r.Config} },
	}
}

func executable(name string) bool {
	_, err := exec.LookPath(name)
	return err == nil
}
