package state

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"
)

// format is the version of a document. A release that adds to it what an older one must not lose raises this.
const format = 2

// maxWeight is the most that the format holds.
const maxWeight = 10_000

// A document is the saved file, a change in a cluster's storage, or what an upgrade carries.
type document struct {
	Format  int    `json:"format"`
	Cluster string `json:"cluster,omitempty"`
	storedChanges
	// Unshared is what the cluster's storage may lack.
	Unshared storedChanges `json:"unshared,omitzero"`
}

type storedChanges struct {
	Drains  []storedSetting `json:"drains,omitempty"`
	Weights []storedSetting `json:"weights,omitempty"`
	Bans    []storedBans    `json:"bans,omitempty"`
}

type storedTerm struct {
	Since  time.Time `json:"since"`
	Until  time.Time `json:"until,omitzero"`
	Undone bool      `json:"undone,omitempty"`
}

type storedSetting struct {
	Target
	Weight *int `json:"weight,omitempty"`
	storedTerm
}

// storedBans are the bans that have one term, which are those of one command.
type storedBans struct {
	storedTerm
	Ranges json.RawMessage `json:"ranges"`
}

// contents are what a document says.
type contents struct {
	changes
	cluster  string
	unshared changes
}

func (c contents) encode() []byte { return c.encodeWith(slices.Values(c.bans)) }

// encodeWith writes bans in place of c's own. It puts the JSON together itself, because
// package json would need many times the memory for a million bans.
func (c contents) encodeWith(bans iter.Seq[banRecord]) []byte {
	encoded := appendObject(nil, document{Format: format, Cluster: c.cluster, storedChanges: c.settings.stored()}, bans)
	if c.unshared.count() > 0 {
		encoded = append(encoded, `,"unshared":`...)
		encoded = appendObject(encoded, c.unshared.settings.stored(), slices.Values(c.unshared.bans))
		encoded = append(encoded, '}')
	}
	return append(encoded, "}\n"...)
}

// appendObject appends a JSON object without its last brace: the fields of a struct, and then bans.
func appendObject(encoded []byte, fields any, bans iter.Seq[banRecord]) []byte {
	head := withoutLastBrace(fields)
	encoded = append(encoded, head...)
	sizes, total := map[term]int{}, 0 // of the lists of ranges
	var text []byte
	for ban := range bans {
		text = ban.appendQuoted(text[:0])
		sizes[ban.term()] += len(text)
		total += len(text)
	}
	if total == 0 {
		return encoded
	}
	if len(head) > len("{") {
		encoded = append(encoded, ',')
	}

	// The bans do not come in the order of their terms, so each list first gets its room, and is then filled.
	const termSize = 128 // at most, with its punctuation
	encoded = slices.Grow(append(encoded, `"bans":[`...), total+len(sizes)*termSize)
	unfilled := map[term]int{}
	for _, t := range slices.SortedFunc(maps.Keys(sizes), term.compare) {
		encoded = append(encoded, withoutLastBrace(t.stored())...)
		encoded = append(encoded, `,"ranges":[`...)
		unfilled[t] = len(encoded)
		encoded = append(encoded, make([]byte, sizes[t]-len(","))...)
		encoded = append(encoded, "]},"...)
	}
	for ban := range bans {
		t := ban.term()
		text = ban.appendQuoted(text[:0])
		sizes[t] -= len(text)
		if sizes[t] == 0 {
			text = bytes.TrimSuffix(text, []byte(","))
		}
		unfilled[t] += copy(encoded[unfilled[t]:], text)
	}
	return append(bytes.TrimSuffix(encoded, []byte(",")), ']')
}

// appendQuoted appends a range as a JSON string, and a comma.
func (b banRecord) appendQuoted(text []byte) []byte {
	text = b.prefix().AppendTo(append(text, '"'))
	return append(text, `",`...)
}

// withoutLastBrace is for types that cannot fail to be encoded.
func withoutLastBrace(fields any) []byte {
	encoded, _ := json.Marshal(fields)
	return encoded[:len(encoded)-1]
}

func (t term) stored() storedTerm {
	since, until := t.times()
	return storedTerm{since.UTC(), until.UTC(), t.until == undone}
}

func (table settingTable) stored() (stored storedChanges) {
	for _, k := range slices.SortedFunc(maps.Keys(table), func(a, b key) int { return a.compare(b.Target) }) {
		r := table[k]
		if k.kind == drain {
			stored.Drains = append(stored.Drains, storedSetting{k.Target, nil, r.stored()})
		} else {
			stored.Weights = append(stored.Weights, storedSetting{k.Target, &r.weight, r.stored()})
		}
	}
	return stored
}

func decode(encoded []byte) (c contents, err error) {
	var doc document
	err = json.Unmarshal(bytes.TrimPrefix(encoded, []byte("\uFEFF")), &doc)
	switch {
	case doc.Format > format: // whatever else is wrong with it
		return c, fmt.Errorf("it is from a newer ioloop: it has format %d, and this one reads %d", doc.Format, format)
	case err != nil:
		return c, fmt.Errorf("it is damaged: %w", err)
	case doc.Format != format:
		return c, errors.New("it is damaged: it names no format of ioloop's")
	}
	all, allErr := doc.changes()
	unshared, unsharedErr := doc.Unshared.changes()
	if err := cmp.Or(allErr, unsharedErr); err != nil {
		return c, fmt.Errorf("it is damaged: %w", err)
	}
	return contents{all, doc.Cluster, unshared}, nil
}

func (stored storedTerm) term() (term, error) {
	t := term{since: stored.Since.UnixNano()}
	if stored.Undone {
		t.until = undone
	} else if !stored.Until.IsZero() {
		t.until = stored.Until.UnixNano()
	}
	since, until := t.times()
	if t.since <= 0 || !since.Equal(stored.Since) || !stored.Undone && !until.Equal(stored.Until) {
		return t, errors.New("a time is missing or out of range")
	}
	return t, nil
}

func (stored storedChanges) changes() (c changes, err error) {
	c.settings = settingTable{}
	for kind, list := range map[kind][]storedSetting{drain: stored.Drains, weight: stored.Weights} {
		for _, setting := range list {
			var r record
			r.term, err = setting.term()
			if err != nil {
				return c, err
			}
			if setting.Address == "" || kind == weight && (setting.Weight == nil || *setting.Weight < 0) {
				return c, fmt.Errorf("a %s lacks its address or its value", kind)
			}
			if kind == weight {
				r.weight = *setting.Weight
			}
			if r.weight > maxWeight {
				return c, fmt.Errorf("a weight is over %d", maxWeight)
			}
			c.settings.merge(settingTable{{kind, setting.Target}: r})
		}
	}
	c.bans, err = decodeBans(stored.Bans)
	return c, err
}

func decodeBans(lists []storedBans) ([]banRecord, error) {
	room := 0
	for _, list := range lists {
		room += countRanges(list.Ranges)
	}
	freeIfLong(room) // the document
	all := make([]banRecord, 0, room)
	for _, list := range lists {
		t, err := list.term()
		if err != nil {
			return nil, err
		}
		some, err := decodeRanges(list.Ranges, all[len(all):])
		if err != nil {
			return nil, err
		}
		for _, ban := range some {
			ban.setTerm(t)
			all = append(all, ban)
		}
	}
	return sortBans(all), nil
}
