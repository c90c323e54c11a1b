package layer4

import "sync"

// A session that an upgrade moves is not routed again, so the modules that gave its placeholders
// their values leave nothing on it. The values go with it as text, for its log entry and its later dials.

// placeholdersInUse has, by name, each Placeholder with a Source that a config of this process has used.
var placeholdersInUse sync.Map

type movedValuesKey struct{}

// movable returns a placeholder that also finds its value on a session that has moved.
func movable(name string, own Placeholder) Placeholder {
	var either Placeholder = func(c *Client) (string, bool) {
		if moved, isMoved := c.Value(movedValuesKey{}).(map[string]string); isMoved {
			if value, ok := moved[name]; ok {
				return value, true
			}
		}
		return own(c)
	}
	placeholdersInUse.Store(name, either)
	return either
}

// PlaceholderValues returns those that modules have given a session, by name.
func (Host) PlaceholderValues(s *Session) map[string]string {
	values := map[string]string{}
	for name, placeholder := range placeholdersInUse.Range {
		if value, ok := placeholder.(Placeholder)(&s.Client); ok {
			values[name.(string)] = value
		}
	}
	return values
}

// SetPlaceholderValues gives a session those that it had in another process.
func (Host) SetPlaceholderValues(s *Session, values map[string]string) {
	if len(values) > 0 {
		s.SetValue(movedValuesKey{}, values)
	}
}
