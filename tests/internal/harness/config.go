//go:build linux

package harness

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Appf returns a whole Caddyfile, given the content of its ioloop block.
func Appf(format string, args ...any) string {
	return "{\nioloop {\n" + fmt.Sprintf(format, args...) + "\n}\n}\n"
}

// WriteFile writes a temporary file and returns its path.
func WriteFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(shortTempDir(t), name)
	Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// ReadFile returns a file's content.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	Must(t, err)
	return string(content)
}

func isJSON(config string) bool {
	return json.Valid([]byte(config))
}

// writeConfig names the file so that caddy knows its format.
func writeConfig(t testing.TB, config string) string {
	t.Helper()
	if isJSON(config) {
		return WriteFile(t, "caddy.json", config)
	}
	return WriteFile(t, "Caddyfile", config)
}

// withoutTrustInstall tells Caddy's CA to leave the system's trust store alone, unless the config has its own say.
func withoutTrustInstall(config string) string {
	const options = "{\nskip_install_trust\npki {\nca local\n}\n"
	if strings.Contains(config, "install_trust") {
		return config
	}
	if !isJSON(config) {
		if rest, found := strings.CutPrefix(strings.TrimSpace(config), "{"); found {
			return options + rest
		}
		return config
	}

	var whole map[string]any
	_ = json.Unmarshal([]byte(config), &whole) // What is not an object is for caddy to refuse.
	apps, ok := whole["apps"].(map[string]any)
	if !ok || apps["pki"] != nil {
		return config
	}
	apps["pki"] = json.RawMessage(`{"certificate_authorities": {"local": {"install_trust": false}}}`)
	patched, _ := json.Marshal(whole)
	return string(patched)
}
