package handover

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"slices"
)

// maxRights is how many descriptors the kernel takes in one message.
const maxRights = 253

// A frame is a request or a reply. It is sent as the size of its JSON in four bytes,
// that JSON, a byte for each batch of descriptors, and the body.
type frame struct {
	ID      uint64
	Name    string `json:",omitempty"`
	IsReply bool   `json:",omitempty"`
	Error   string `json:",omitempty"` // in a request, why it has not arrived whole

	BodySize, Descriptors int

	body        []byte
	descriptors []int
}

func writeFrame(conn *net.UnixConn, f frame) error {
	f.BodySize, f.Descriptors = len(f.body), len(f.descriptors)
	head, err := json.Marshal(f)
	if err != nil {
		return err
	}
	if _, err := conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(head))), head...)); err != nil {
		return err
	}
	for batch := range slices.Chunk(f.descriptors, maxRights) {
		if err := sendDescriptors(conn, batch); err != nil {
			return err
		}
	}
	_, err = conn.Write(f.body)
	return err
}

func readFrame(conn *net.UnixConn) (f frame, err error) {
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return f, err
	}
	head := make([]byte, size)
	if _, err := io.ReadFull(conn, head); err != nil {
		return f, err
	}
	if err := json.Unmarshal(head, &f); err != nil {
		return f, err
	}
	for sent := 0; sent < f.Descriptors; sent += maxRights {
		batch, err := receiveDescriptors(conn)
		if err != nil {
			CloseAll(f.descriptors)
			return f, err
		}
		f.descriptors = append(f.descriptors, batch...)
	}
	if len(f.descriptors) != f.Descriptors {
		f.Error = "a socket was lost on the way; raise the limit on open files"
	}
	f.body = make([]byte, f.BodySize)
	if _, err := io.ReadFull(conn, f.body); err != nil {
		CloseAll(f.descriptors)
		return f, err
	}
	return f, nil
}
