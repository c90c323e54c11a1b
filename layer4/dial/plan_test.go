package dial

import (
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
)

func TestPlansWithOtherTLVsOrTimeoutsShareNoVerdict(t *testing.T) {
	key := func(tlv string, timeout time.Duration) string {
		value, err := layer4.CompileTemplate(tlv)
		if err != nil {
			t.Fatal(err)
		}
		common := &Common{DialTimeout: caddy.Duration(timeout), header: header{version: 2, tlvs: []tlvTemplate{{0xE0, value}}}}
		return Plan{options: new(Options), common: common}.Key()
	}
	usual := key("right", 0)
	if usual != key("right", defaultTimeout) {
		t.Error("the default timeout differs from itself when it is written out")
	}
	if usual == key("wrong", 0) {
		t.Error("the TLV is no part of the key")
	}
	if usual == key("right", time.Millisecond) {
		t.Error("the timeout is no part of the key")
	}
}
