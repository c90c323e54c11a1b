package matchers

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

var tlsVersions = map[string]uint16{"1.0": tls.VersionTLS10, "1.1": tls.VersionTLS11, "1.2": tls.VersionTLS12, "1.3": tls.VersionTLS13}

// versions is the condition on the highest version that a hello offers.
type versions []uint16

// parseVersion also takes Caddy's tls1.2 and OpenSSL's TLSv1.2.
func parseVersion(text string) (uint16, error) {
	number := strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(text), "tls"), "v")
	version, known := tlsVersions[number]
	if !known {
		return 0, fmt.Errorf("%q is not a version of TLS; write 1.0, 1.1, 1.2 or 1.3", text)
	}
	return version, nil
}

func versionsOption(into *[]string) directive.Option {
	return checked(into, directive.List(into), func(text string) error {
		if placeholder.MatchString(text) {
			return nil
		}
		_, err := parseVersion(text)
		return err
	})
}

func loadVersions(config json.RawMessage) (condition, error) {
	texts, err := loadList(config)
	if err != nil {
		return nil, errors.New(`needs a list of texts; write for example ["1.2", "1.3"]`)
	}
	words, err := expandList(texts)
	if err != nil {
		return nil, err
	}
	wanted := make(versions, len(words))
	for i, word := range words {
		wanted[i], err = parseVersion(word)
		if err != nil {
			return nil, err
		}
	}
	return wanted, nil
}

func (wanted versions) holds(h *hello) bool {
	info := h.whole()
	if info == nil {
		return false
	}
	var highest uint16
	for _, offered := range info.SupportedVersions {
		if offered <= tls.VersionTLS13 { // above it are drafts, and the GREASE of RFC 8701
			highest = max(highest, offered)
		}
	}
	return slices.Contains(wanted, highest)
}
