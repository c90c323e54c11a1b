//go:build linux

package layer4_test

import (
	"testing"

	"github.com/caddyserver/caddy/v2"

	_ "github.com/caddy-ioloop/ioloop/handlers/closer"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

func init() { caddy.RegisterModule(new(thirdByte)) }

// thirdByte matches a client whose third byte is its option, which by default is 0.
type thirdByte struct {
	Is byte `json:"is,omitempty"`
}

func (*thirdByte) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.matchers.third_byte", New: func() caddy.Module { return new(thirdByte) }}
}

func (m *thirdByte) Match(_ *layer4.Client, peeked []byte) layer4.Verdict {
	switch {
	case len(peeked) < 3:
		return layer4.NeedMore
	case peeked[2] == m.Is:
		return layer4.Yes
	}
	return layer4.No
}

func TestAPluginsMatcherWithNoOptionsIsNotTakenToMatchAllThatItCould(t *testing.T) {
	const handle = `"handle": [{"handler": "close"}]`
	if err := provisionJSON(t, `{"match": [{"third_byte": {}}], `+handle+`}, {"match": [{"third_byte": {"is": 2}}], `+handle+`}`); err != nil {
		t.Error(err)
	}
	if err := provisionJSON(t, `{"match": [{"tls": {}}], `+handle+`}, {"match": [{"tls": {"sni": ["a.test"]}}], `+handle+`}`); err == nil {
		t.Error("a route by name behind a bare tls was taken")
	}
}

func TestAMatcherRulesOutTLSOnlyIfItRefusesEveryRecordVersion(t *testing.T) {
	for config, want := range map[string]layer4.Verdict{`{"third_byte": {"is": 3}}`: layer4.NeedMore, `{"third_byte": {"is": 9}}`: layer4.No} {
		matcher, err := layer4test.LoadMatcher(t, config)
		if err != nil {
			t.Fatal(err)
		}
		if got := matcher.(layer4.MatcherSets).PredictTLS(); got != want {
			t.Errorf("%s: got %v, want %v", config, got, want)
		}
	}
}
