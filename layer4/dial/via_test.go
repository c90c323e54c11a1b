package dial

import (
	"fmt"
	"strings"
	"testing"
)

func TestAProxysURLIsReadAsPeopleWriteIt(t *testing.T) {
	t.Setenv("PASSWORD", "a@b:/%{c}")
	t.Setenv("PROXY", "http://u:a%40b@proxy.test:3128/")
	for text, want := range map[string][4]string{
		"SOCKS5H://[::1]:1080":                    {"socks5", "[::1]:1080", "", ""},
		"socks5://u:a@b@proxy.test:1":             {"socks5", "proxy.test:1", "u", "a@b"},
		"socks5://u:{env.PASSWORD}@proxy.test:1/": {"socks5", "proxy.test:1", "u", "a@b:/%{c}"},
		"{env.PROXY}":                             {"http", "proxy.test:3128", "u", "a@b"},
	} {
		if got, err := parseProxy(text); err != nil || [4]string{got.scheme, got.address, got.user, got.password} != want {
			t.Errorf("%s gives %#v and error %v", text, got, err)
		}
	}
}

func FuzzAProxysURLGivesAnAddressOrAnErrorWithoutThePassword(f *testing.F) {
	for _, seed := range [][2]string{{"socks5", "a.test:1"}, {"ftp", "a:1"}, {"http", "a.test"}, {"http", "a\r\nb:1"}, {"http", "{env.UNSET}:1"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, scheme, address string) {
		const password = "hunter2"
		if text := scheme + address; strings.Contains(text, "{file.") || strings.Contains(text, password) {
			t.Skip("it would read files, or has the password elsewhere")
		}
		proxy, err := parseProxy(scheme + "://u:" + password + "@" + address)
		if shown := fmt.Sprint(proxy, err); strings.Contains(shown, password) {
			t.Errorf("the password is in %s", shown)
		}
		if err == nil && strings.ContainsAny(proxy.address, " \r\n/") {
			t.Errorf("the address is %q", proxy.address)
		}
	})
}

func TestProxiesWithDifferentPasswordsShareNoVerdict(t *testing.T) {
	key := func(password string) string {
		via, err := parseProxy("socks5://u:" + password + "@proxy.test:1")
		if err != nil {
			t.Fatal(err)
		}
		return Plan{via: via}.BareKey()
	}
	if right := key("right"); right == key("wrong") || strings.Contains(right, "right") {
		t.Errorf("the key is %s", right)
	}
}
