package soak_test

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
)

// A soakService is a route, and what a client of it sends and must get.
type soakService struct {
	name     string // the client's hello starts with it, which chooses the route
	handlers string
	welcome  string // the answer to the hello; "?" stands for an upstream's name
	script   soakScript
	end      soakEnd

	// The faults that may fail it before the welcome, and at any time.
	opening, always []soakFault
}

type soakScript func(*rand.Rand) (request, reply []byte)

type soakEnd int

const (
	endsAfterClient soakEnd = iota
	endsFirst
	endsCut
)

var webFaults = []soakFault{faultWebDown}

var soakServices = []*soakService{
	{name: "echo", handlers: "echo", welcome: "echo\n", script: echoScript(22)},
	{name: "close", handlers: "close", script: noScript, end: endsFirst},
	{name: "bytes", handlers: "reverse_echo {\nmax_bytes 1\nexit off\n}", welcome: "bytes\n", script: echoScript(16)},
	{name: "tornado", handlers: "reverse_echo tornado {\nmax_bytes 1\nexit off\n}", welcome: tornadoReply("tornado\n"), script: tornadoScript},
	{name: "lines", handlers: "reverse_echo lines", welcome: "senil\n", script: linesScript},
	{
		name: "exit", handlers: "subroute {\n@ssh ssh\nroute @ssh {\nclose\n}\nreverse_echo lines\n}",
		welcome: "tixe\n", script: noScript, end: endsFirst,
	},
	{
		name: "framed", handlers: "fetch <web>/body/{l4.line} {\ntimeout 5m\n}",
		welcome: "200 7\nwelcome\n", script: fetchScript("200 %[2]d\n%[1]s\n"), always: webFaults,
	},
	{
		name: "unframed", handlers: "fetch <secure web>/body/{l4.line} {\n<upstream tls>\ntimeout 5m\nreply body\n}",
		welcome: "welcome", script: fetchScript("%[1]s"), always: webFaults,
	},
	{
		name: "lookup", handlers: "lookup <web>/directory?id={l4.conn.id} {\ntimeout 5m\n}\nproxy {l4.lookup.upstream} {\ndial_timeout 5m\n}",
		welcome: "S", script: echoScript(20), opening: webFaults,
	},
	{
		name: "stale", handlers: "lookup <web>/directory {\ntimeout 5m\ncache 20ms\nstale_if_error 24h\n}\necho",
		welcome: "stale\n", script: echoScript(16),
	},
	{
		name: "balanced", handlers: "proxy <A> <B> <S> {\n<balancing>\n}",
		welcome: "?", script: echoScript(23), opening: []soakFault{faultDeath("A"), faultDeath("B")},
	},
	{
		name: "announced", handlers: "proxy <A> <S> {\nproxy_protocol v1\n<balancing>\n}",
		welcome: "?", script: echoScript(22), opening: []soakFault{faultDeath("A")},
	},
	{
		name: "encrypted", handlers: "proxy {\nupstream <C> {\n<upstream tls>\n}\nupstream <T> {\n<upstream tls>\n}\n<balancing>\n}",
		welcome: "?", script: echoScript(21), opening: []soakFault{faultDeath("C")},
	},
	{name: "cut", handlers: "proxy <S> {\nproxy_protocol v2\n<balancing>\n}", welcome: "S", script: echoScript(21), end: endsCut},
	soakSite, soakSilent, soakHesitant,
}

// These have no route by their name.
var (
	// soakSite is handed to Caddy by the listener wrapper.
	soakSite = &soakService{name: "site", welcome: "HTTP/1.0 200 OK\r\n", script: noScript}
	// soakSilent waits for a greeting, and soakHesitant speaks at about the time when on_silence fires.
	soakSilent   = &soakService{name: "silent", welcome: "G", script: echoScript(18)}
	soakHesitant = &soakService{name: "hesitant", welcome: "G" + firstbytes.SSH, script: echoScript(18)}
)

func (s *soakService) hello() string {
	switch s {
	case soakSite:
		return "GET / HTTP/1.0\r\n\r\n"
	case soakSilent:
		return ""
	case soakHesitant:
		return firstbytes.SSH
	}
	return s.name + "\n"
}

// bulkyServices are those that can fill a stalled reader's buffers quickly.
var bulkyServices = slices.DeleteFunc(slices.Clone(soakServices), func(s *soakService) bool {
	return !slices.Contains([]string{"echo", "lines", "framed", "unframed", "balanced", "encrypted"}, s.name)
})

func noScript(*rand.Rand) (request, reply []byte) { return nil, nil }

func echoScript(sizeBits int) soakScript {
	return func(random *rand.Rand) (request, reply []byte) {
		request = noiseFor(fmt.Sprint(random.Uint64()), anySize(random, sizeBits))
		return request, request
	}
}

func tornadoScript(random *rand.Rand) (request, reply []byte) {
	request = fmt.Appendf(nil, "%x", noiseFor(fmt.Sprint(random.Uint64()), anySize(random, 12)))
	return request, []byte(tornadoReply(string(request)))
}

// tornadoReply is for letters, digits and newlines, a byte at a time.
func tornadoReply(request string) string {
	var reply strings.Builder
	for _, c := range request {
		fmt.Fprintf(&reply, "b%q%c", c, c)
	}
	return reply.String()
}

func linesScript(random *rand.Rand) (request, reply []byte) {
	for size := anySize(random, 20); len(request) < size; {
		line := fmt.Appendf(nil, "%x", noiseFor(fmt.Sprint(random.Uint64()), anySize(random, 14)))
		ending := pickOne(random, []string{"\n", "\r\n"})
		request = append(append(request, line...), ending...)
		slices.Reverse(line)
		reply = append(append(reply, line...), ending...)
	}
	return request, reply
}

// fetchScript takes the format of one reply, given its body and that body's length.
func fetchScript(format string) soakScript {
	return func(random *rand.Rand) (request, reply []byte) {
		for range anySize(random, 6) {
			line := fmt.Sprintf("%d-%x", anySize(random, 19), random.Uint64())
			body := soakBody(line)
			request, reply = append(request, line+"\n"...), fmt.Appendf(reply, format, body, len(body))
		}
		return request, reply
	}
}

// soakBody is what the web service has for a line: as many bytes as its leading number says, or a welcome.
func soakBody(line string) []byte {
	var size int
	if _, err := fmt.Sscanf(line, "%d-", &size); err != nil {
		return []byte("welcome")
	}
	return noiseFor(line, size)
}

// noiseFor gives each key bytes of its own, so that one stream's cannot pass for another's.
func noiseFor(key string, size int) []byte {
	noise := make([]byte, size)
	rand.NewChaCha8(sha256.Sum256([]byte(key))).Read(noise)
	return noise
}
