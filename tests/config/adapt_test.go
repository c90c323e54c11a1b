package config_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

var update = flag.Bool("update", false, "write the JSON of each Caddyfile in testdata")

// The JSON files directly in tests/testdata are as released versions wrote them. People store such JSON, so the files never change.
func TestReleasedJSONLoads(t *testing.T) {
	t.Parallel()
	paths, _ := filepath.Glob("../testdata/*.json")
	if len(paths) == 0 {
		t.Fatal("there is no JSON in testdata")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			harness.Must(t, harness.Validate(t, harness.WithRealFiles(t, harness.ReadFile(t, path))))
		})
	}
}

// Each tests/testdata/adapted/NAME.caddyfile has a NAME.json, which is what this version writes.
// To add a pair, write the Caddyfile, run go test ./tests/config -run Adapts/NAME -update, and read the result.
func TestCaddyfileAdaptsToItsStoredJSON(t *testing.T) {
	t.Parallel()
	paths, _ := filepath.Glob("../testdata/adapted/*.caddyfile")
	if len(paths) == 0 {
		t.Fatal("there is no Caddyfile in testdata")
	}
	for _, path := range paths {
		stem := strings.TrimSuffix(path, ".caddyfile")
		t.Run(filepath.Base(stem), func(t *testing.T) {
			t.Parallel()
			adapted, err := harness.Adapt(t, harness.ReadFile(t, path))
			harness.Must(t, err)
			if *update {
				var indented bytes.Buffer
				harness.Must(t, json.Indent(&indented, []byte(adapted), "", "\t"))
				harness.Must(t, os.WriteFile(stem+".json", indented.Bytes(), 0o644))
			}

			stored := harness.ReadFile(t, stem+".json")
			expectSameJSON(t, adapted, stored)
			harness.Must(t, harness.Validate(t, harness.WithRealFiles(t, stored)))
		})
	}
}

func TestCaddyfileAdaptsAlikeWithCRLFAndNoLastNewline(t *testing.T) {
	t.Parallel()
	caddyfile := strings.TrimSpace(harness.ReadFile(t, "../testdata/adapted/servers.caddyfile"))
	adapted, err := harness.Adapt(t, strings.ReplaceAll(caddyfile, "\n", "\r\n"))
	harness.Must(t, err)
	expectSameJSON(t, adapted, harness.ReadFile(t, "../testdata/adapted/servers.json"))
}

func expectSameJSON(t *testing.T, got, want string) {
	t.Helper()
	var gotValue, wantValue any
	harness.Must(t, json.Unmarshal([]byte(got), &gotValue))
	harness.Must(t, json.Unmarshal([]byte(want), &wantValue))
	if !reflect.DeepEqual(gotValue, wantValue) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestSavedJSONWithAPlaceholderAndALocalAddressOfTheWrongFamilyLoads(t *testing.T) {
	t.Parallel()
	harness.Must(t, harness.Validate(t, `{"apps": {"ioloop": {"servers": {"a": {"listen": [":9000"], "routes": [{"handle": [
		{"handler": "proxy", "upstreams": [{"dial": ["127.0.0.2:{l4.conn.local_port}"], "local_address": ["::1"]}]}]}]}}}}}`))
}
