package matchers

import (
	"fmt"
	"net"
	"strings"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// requestChecks refuse values that Caddy's request matchers would load and then never match.
var requestChecks = map[string]func(string) error{"host": checkHost, "path": checkPath, "method": checkMethod}

func checkRequestMatchers(set directive.Line) error {
	for _, line := range set.RestOrBlock() {
		var err error
		switch check := requestChecks[line.Name]; {
		case line.Name == "not":
			err = checkRequestMatchers(line)
		case line.Name != "expression": // whose language has quotes of its own
			err = checkArgs(line)
			if err == nil && check != nil && len(line.Args) > 0 {
				var values []string
				err = checked(&values, directive.Strings(&values), check)(line)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func checkHost(host string) error {
	if _, rest, ok := strings.Cut(host, "://"); ok {
		return fmt.Errorf("a host has no scheme; write %s", strings.Trim(rest, "/"))
	}
	if name, path, ok := strings.Cut(host, "/"); ok && !placeholder.MatchString(host) {
		return fmt.Errorf("a host has no path; write host %s, and on another line path /%s", name, path)
	}
	if name, _, err := net.SplitHostPort(host); err == nil {
		return fmt.Errorf("the port is not compared; write %s", name)
	}
	for label := range strings.SplitSeq(host, ".") {
		if label != "*" && strings.Contains(label, "*") || strings.HasPrefix(host, ".") {
			return fmt.Errorf("%s is not a wildcard, in which * is a whole label; write for example *.example.com", host)
		}
	}
	if strings.HasPrefix(host, "[") { // an IPv6 address
		return nil
	}
	return checkName(host)
}

func checkPath(path string) error {
	if path == "" || !strings.ContainsAny(path[:1], "/*{") {
		return fmt.Errorf("a path starts with a slash; write /%s, or a pattern after path_regexp", path)
	}
	return checkNoComma(path)
}

func checkMethod(method string) error {
	if meant := strings.ToUpper(strings.Join(splitList([]string{method}), " ")); meant != method && !placeholder.MatchString(method) {
		return fmt.Errorf("no request has the method %q; write %s", method, meant)
	}
	return nil
}
