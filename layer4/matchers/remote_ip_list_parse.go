package matchers

import (
	"fmt"
	"net/netip"
	"strings"

	"go4.org/netipx"

	"github.com/caddy-ioloop/ioloop/internal/filewatch"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// parseAddressList returns an error that starts with the line's number.
func parseAddressList(content []byte) (prefixes []netip.Prefix, err error) {
	text := filewatch.Text(content)
	prefixes = make([]netip.Prefix, 0, strings.Count(text, "\n")+1)
	number := 0
	for line := range strings.Lines(text) {
		number++
		line = withoutComment(line)
		if line == "" {
			continue
		}
		prefixes, err = appendListed(prefixes, withoutCount(line))
		if err != nil {
			return nil, fmt.Errorf("%d: %w, one to a line", number, err)
		}
	}
	return prefixes, nil
}

// withoutComment takes a semicolon for a comment's only at the start of a word, since one between addresses is a mistake to report.
func withoutComment(line string) string {
	line, _, _ = strings.Cut(line, "#")
	before, _, _ := strings.Cut(line, ";")
	if before == "" || strings.HasSuffix(before, " ") || strings.HasSuffix(before, "\t") {
		line = before
	}
	return strings.TrimSpace(line)
}

// withoutCount drops the number that some lists put after an address, of how often it has been reported.
func withoutCount(line string) string {
	rest := strings.TrimRight(line, "0123456789")
	if address := strings.TrimRight(rest, " \t,"); address != rest && address != "" {
		return address
	}
	return line
}

func appendListed(prefixes []netip.Prefix, text string) ([]netip.Prefix, error) {
	const maxShown = 100
	text = text[:min(len(text), maxShown)]
	from, to, isSpan := strings.Cut(text, "-")
	if !isSpan || strings.Contains(text, "%") { // a zone may have a hyphen
		prefix, err := netaddr.ParseRange(text)
		return append(prefixes, prefix), err
	}
	first, _ := netip.ParseAddr(strings.TrimSpace(from))
	last, _ := netip.ParseAddr(strings.TrimSpace(to))
	first, last = first.Unmap(), last.Unmap()
	if !first.IsValid() || first.BitLen() != last.BitLen() || last.Less(first) {
		return nil, fmt.Errorf("%q is not a first and a last address; write for example 192.0.2.1-192.0.2.9", text)
	}
	return netipx.IPRangeFrom(first, last).AppendPrefixes(prefixes), nil
}
