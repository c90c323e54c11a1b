//go:build linux

package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"text/template"
	"time"
)

// A subject is a proxy. Its command is given the config's path last.
type subject struct {
	name    string
	command []string
	config  string // a template of a setup
}

// A setup is what a config is made from.
type setup struct {
	Dir, Listen, Upstream string
	Cert                  string // empty for a plain upstream
}

// subjects has the one that the others are compared with first.
func subjects() []subject {
	caddy := []string{*caddyBinary, "run", "--adapter", "caddyfile", "--config"}
	return []subject{
		{"ioloop with preconnect", caddy, fmt.Sprintf(ioloopConfig, fmt.Sprint("preconnect ", *ready))},
		{"ioloop", caddy, fmt.Sprintf(ioloopConfig, "")},
		{"haproxy", []string{"haproxy", "-db", "-f"}, haproxyConfig},
		{"nginx", []string{"nginx", "-e", "stderr", "-c"}, nginxConfig},
	}
}

const ioloopConfig = `{
	admin off
	ioloop {
		{{.Listen}} {
			proxy {
				upstream {{.Upstream}} {
					{{if .Cert}}tls_trust_pool file {{.Cert}}
					tls_server_name upstream.test{{end}}
				}
				%s
			}
		}
	}
}
`

const haproxyConfig = `global
	maxconn 100
defaults
	mode tcp
	timeout connect 30s
	timeout client 1m
	timeout server 1m
listen bench
	bind {{.Listen}}
	server far {{.Upstream}} {{if .Cert}}ssl ca-file {{.Cert}} verifyhost upstream.test{{end}}
`

const nginxConfig = `load_module /usr/lib/nginx/modules/ngx_stream_module.so;
daemon off;
master_process off;
pid {{.Dir}}/nginx.pid;
events {}
stream {
	upstream far { server {{.Upstream}}; }
	server {
		listen {{.Listen}};
		proxy_half_close on;
		proxy_pass far;
{{- if .Cert}}
		proxy_ssl on;
		proxy_ssl_protocols TLSv1.3;
		proxy_ssl_name upstream.test;
		proxy_ssl_verify on;
		proxy_ssl_trusted_certificate {{.Cert}};
{{- end}}
	}
}
`

// start returns once the subject listens.
func (s subject) start(at setup) (stop func(), err error) {
	var config, output strings.Builder
	path := filepath.Join(at.Dir, "config")
	err = template.Must(template.New(s.name).Parse(s.config)).Execute(&config, at)
	if err := errors.Join(err, os.WriteFile(path, []byte(config.String()), 0o600)); err != nil {
		return nil, err
	}
	cmd := exec.Command(s.command[0], append(s.command[1:], path)...)
	cmd.Env = []string{"HOME=" + at.Dir}
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	stop = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	for began := time.Now(); time.Since(began) < patience; time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", at.Listen); err == nil {
			return stop, conn.Close()
		}
	}
	stop()
	return nil, fmt.Errorf("%s did not listen:\n%s", s.name, &output)
}
