package lookup

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/httpservice"
)

// An answer is an admission or a refusal. It never changes, so loops share it.
type answer struct {
	refusal error // nil for an admission
	fields  map[string]any
	earlier *answer // in the copy that a connection keeps from its second lookup on
}

func refuses(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusNotFound
}

func parseAdmission(status int, contentType string, body []byte) (*answer, error) {
	if status/100 != 2 {
		return nil, fmt.Errorf("%w: its status is %d, where 2xx admits and 401, 403 or 404 refuses", httpservice.ErrUnwanted, status)
	}
	fields := parseObject(body)
	if fields == nil && status != http.StatusNoContent && httpservice.IsJSON(contentType) {
		return nil, fmt.Errorf("%w: it is labelled JSON, and is not a JSON object", httpservice.ErrUnwanted)
	}
	return &answer{fields: fields}, nil
}

// parseObject returns nil unless body is one JSON object.
func parseObject(body []byte) (fields map[string]any) {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	if !json.Valid(body) {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber() // so that a long number stays as it was written
	if decoder.Decode(&fields) != nil {
		return nil
	}
	return fields
}

type answerKey struct{}

func latestAnswer(c *layer4.Client) *answer {
	latest, _ := c.Value(answerKey{}).(*answer)
	return latest
}

func (a *answer) apply(c client) {
	if a.refusal != nil {
		c.routed.CloseWith(layer4.CauseRefused, a.refusal)
		return
	}
	if earlier := latestAnswer(c.Client); earlier != nil {
		c.SetValue(answerKey{}, &answer{fields: a.fields, earlier: earlier})
	} else if len(a.fields) > 0 {
		c.SetValue(answerKey{}, a)
	}
	c.routed.Next()
}

func fieldPlaceholder(path string) layer4.Placeholder {
	return func(c *layer4.Client) (string, bool) {
		for a := latestAnswer(c); a != nil; a = a.earlier {
			if text, ok := field(a.fields, path); ok {
				return text, true
			}
		}
		return "", false
	}
}

// field finds the string, number or boolean at a dotted path. A name may have dots of its own.
func field(value any, path string) (string, bool) {
	switch leaf := child(value, path).(type) {
	case string:
		return leaf, true
	case json.Number:
		return leaf.String(), true
	case bool:
		return strconv.FormatBool(leaf), true
	}
	for dot := strings.LastIndexByte(path, '.'); dot >= 0; dot = strings.LastIndexByte(path[:dot], '.') {
		if inner := child(value, path[:dot]); inner != nil {
			if text, ok := field(inner, path[dot+1:]); ok {
				return text, true
			}
		}
	}
	return "", false
}

func child(value any, name string) any {
	switch parent := value.(type) {
	case map[string]any:
		return parent[name]
	case []any:
		if i, err := strconv.Atoi(name); err == nil && i >= 0 && i < len(parent) {
			return parent[i]
		}
	}
	return nil
}
