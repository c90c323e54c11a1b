package directive

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"github.com/caddyserver/caddy/v2"
)

// UnmarshalJSON decodes a module's JSON as Caddy does, and says what to write for a value of the wrong type.
func UnmarshalJSON(config []byte, into any) error {
	err := caddy.StrictUnmarshalJSON(config, into)
	return cmp.Or(explainType(config, err), err)
}

// CheckJSONTypes returns UnmarshalJSON's error only if that is for a value of the wrong type.
func CheckJSONTypes(config []byte, into any) error {
	return explainType(config, json.Unmarshal(config, into))
}

var lastScalar = regexp.MustCompile(`("[^"]*"|[\w.+-]+)$`)

func explainType(config []byte, err error) error {
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return nil
	}
	kind, example := "an object", "{...}"
	switch wrong.Type.Kind() { //nolint:exhaustive // the others are numbers
	case reflect.Struct, reflect.Map:
	case reflect.Slice:
		kind, example = "a list", "[...]"
		if value := lastScalar.Find(config[:min(int(wrong.Offset), len(config))]); wrong.Value == "string" && wrong.Type.Elem().Kind() == reflect.String && value != nil {
			example = "[" + string(value) + "]"
		}
	case reflect.String:
		kind, example = "a string", `"..."`
	case reflect.Bool:
		kind, example = "true or false", "true"
	default:
		kind, example = "a whole number", "8"
	}
	field := wrong.Field[strings.LastIndexByte(wrong.Field, '.')+1:]
	if field == "" {
		return fmt.Errorf("it has a JSON %s where %s belongs; write for example %s", wrong.Value, kind, example)
	}
	return fmt.Errorf("%q has a JSON %s where %s belongs; write for example %s", field, wrong.Value, kind, example)
}
