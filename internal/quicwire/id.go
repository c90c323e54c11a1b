package quicwire

// An ID is a connection ID that can be compared, and needs no memory of its own.
type ID struct {
	size  uint8
	bytes [MaxID]byte
}

// NewID copies at most MaxID bytes.
func NewID(bytes []byte) (id ID) {
	id.size = uint8(copy(id.bytes[:], bytes))
	return id
}

// Bytes returns the ID as it is on the wire.
func (id *ID) Bytes() []byte { return id.bytes[:id.size] }
