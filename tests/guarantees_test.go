package tests

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestEveryGuaranteeNamesTestsThatExist(t *testing.T) {
	t.Parallel()
	declaration, declared := regexp.MustCompile(`(?m)^func (Test\w+)\(`), map[string]bool{}
	harness.Must(t, fs.WalkDir(os.DirFS(harness.Root()), ".", func(name string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(name, "_test.go") {
			for _, found := range declaration.FindAllStringSubmatch(harness.ReadFile(t, filepath.Join(harness.Root(), name)), -1) {
				declared[found[1]] = true
			}
		}
		return err
	}))

	citation := regexp.MustCompile("`(Test[^`]+)`")
	for line := range strings.Lines(harness.ReadFile(t, filepath.Join(harness.Root(), "docs", "guarantees.md"))) {
		cited := citation.FindAllStringSubmatch(line, -1)
		if len(cited) == 0 && strings.HasPrefix(line, "| ") && !strings.HasPrefix(line, "| Promise") {
			t.Errorf("this promise names no test: %s", line)
		}
		for _, name := range cited {
			if !declared[name[1]] {
				t.Errorf("there is no %s", name[1])
			}
		}
	}
}

func TestDribblingPutsOffNoHandshakesTimeout(t *testing.T) {
	t.Parallel()
	// Each start announces more bytes than Eventually has the patience to send.
	for handler, start := range map[string]string{
		"proxy_protocol {\ntimeout 300ms\n}":                              binaryHeader[:14] + "\x10\x00",
		tlsWithFiles(harness.NewCA(t).Issue(), "handshake_timeout 300ms"): firstbytes.Padded(firstbytes.Hello("localhost"), 8000)[:100],
	} {
		server := harness.Serve(t, "log\n"+handler+"\necho")
		client := server.Dial()
		io.WriteString(client, start)
		harness.Eventually(t, "the dribbler to be closed", func() bool {
			_, err := io.WriteString(client, "\x00")
			return err != nil
		})
		server.WaitLog(`"cause":"handshake_timeout"`)
	}
}

func TestAStallingCrowdKeepsNobodyOut(t *testing.T) {
	eachBareTransport(t, func(t *testing.T, transport harness.Transport) {
		ca := harness.NewCA(t)
		server := transport.Serve(t, patient+"@header proxy_protocol\nroute @header {\nproxy_protocol {\ntimeout 10m\n}\n}\n"+
			"@tls tls\nroute @tls {\n"+tlsWithFiles(ca.Issue(), "handshake_timeout 10m")+"\necho\n}")
		hello := firstbytes.Hello("localhost")
		for range 50 {
			for _, said := range []string{"", binaryHeader[:20], hello[:20], hello} {
				server.Dial().Send(said)
			}
		}
		client := server.Dial()
		client.Send(binaryHeader)
		harness.Must(t, harness.Exchange(client.StartTLS(ca.Client("localhost")), "hello", "hello"))
	})
}
