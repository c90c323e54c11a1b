package servername

import (
	"net/netip"
	"strings"
)

const (
	maxHostName = 253
	maxLabel    = 63
)

// IsHost reports whether text is an IP address without a zone, or a host name:
// labels of letters, digits, hyphens and underscores, joined by dots.
func IsHost(text string) bool {
	name := strings.TrimSuffix(text, ".")
	if len(name) > maxHostName {
		return false
	}
	if strings.Contains(text, ":") {
		ip, err := netip.ParseAddr(text)
		return err == nil && ip.Zone() == ""
	}
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabel || strings.ContainsFunc(label, outsideLabel) {
			return false
		}
	}
	return true
}

func outsideLabel(r rune) bool {
	inside := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' || r == '_'
	return !inside
}
