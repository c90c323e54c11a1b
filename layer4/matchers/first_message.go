package matchers

import "github.com/caddy-ioloop/ioloop/layer4"

// A firstMessage is the first message of a protocol on a stream, whose fields are placeholders.
type firstMessage[T any] struct {
	source layer4.Source
	read   func(*cursor) T
}

type messageMemo[T any] struct {
	decided bool
	verdict layer4.Verdict
	fields  *T
}

func newFirstMessage[T any](providers string, read func(*cursor) T) *firstMessage[T] {
	m := &firstMessage[T]{read: read}
	m.source = layer4.Source{Providers: providers, Await: m.await, AwaitProvides: true}
	return m
}

// peek reads the message once, however many matchers ask. It returns nil unless the verdict is Yes.
func (m *firstMessage[T]) peek(c *layer4.Client, peeked []byte) (*T, layer4.Verdict) {
	memo := layer4.Memo[messageMemo[T]](c)
	if !memo.decided {
		in := newCursor(peeked)
		fields := m.read(in)
		memo.verdict, memo.decided = in.verdict, in.verdict != layer4.NeedMore
		if in.ok() {
			memo.fields = new(fields)
			c.SetValue(m, memo.fields)
		}
	}
	return memo.fields, memo.verdict
}

func (m *firstMessage[T]) await(c *layer4.Client, peeked []byte) layer4.Verdict {
	if c.IsDatagram() {
		return layer4.No
	}
	_, verdict := m.peek(c, peeked)
	return verdict
}

func (m *firstMessage[T]) placeholder(name string, field func(*T) string) {
	layer4.RegisterPlaceholder(name, &m.source, fieldOf(m, field))
}

// fieldOf is the placeholder for a field of what a client keeps under key. It has no value if the field is empty.
func fieldOf[T any](key any, field func(*T) string) layer4.Placeholder {
	return func(c *layer4.Client) (value string, ok bool) {
		if fields, found := c.Value(key).(*T); found {
			value = field(fields)
		}
		return value, value != ""
	}
}
