package app

import (
	"slices"
	"strings"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// hasStreams reports whether a server that is being parsed may get anything but UDP.
func (s *Server) hasStreams() bool {
	return len(s.Listen) == 0 && s.networks == 0 || slices.ContainsFunc(s.Listen, func(address string) bool {
		address = strings.ToLower(address)
		return !strings.HasPrefix(address, "udp") && !strings.HasPrefix(address, "fdgram")
	})
}

// refuseTLSMatchers is for a block that only UDP reaches, and looks into its subroutes too.
func refuseTLSMatchers(block directive.Line) error {
	for _, line := range block.Block() {
		if !strings.HasPrefix(line.Name, "@") {
			if err := refuseTLSMatchers(line); err != nil {
				return err
			}
			continue
		}
		for _, matcher := range line.RestOrBlock() {
			if matcher.Name == "tls" {
				return matcher.Errorf("matches only streams, and only UDP comes here; write quic")
			}
		}
	}
	return nil
}
