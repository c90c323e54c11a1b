//go:build !linux

package sys

import "net/netip"

type (
	ReceiveBatch struct{}
	SendBatch    struct{}
)

func ConnectUDP(_, _ netip.AddrPort, _ bool) (int, error)        { return 0, errUnsupported }
func PrepareUDP(int) (Addressing, error)                         { return 0, errUnsupported }
func TuneForBulk(int)                                            {}
func CanSegment(int) bool                                        { return false }
func OpenSender(int) (int, error)                                { return 0, errUnsupported }
func NewReceiveBatch() (*ReceiveBatch, error)                    { return nil, errUnsupported }
func (*ReceiveBatch) Close()                                     {}
func (*ReceiveBatch) Receive(int, *Path, int) ([]Message, error) { return nil, errUnsupported }
func (*SendBatch) Reset()                                        {}
func (*SendBatch) Add(*Path, Addressing, int)                    {}
func (*SendBatch) Append([]byte)                                 {}
func (*SendBatch) Send(int, int) (int, error)                    { return 0, errUnsupported }
func EphemeralPorts() (int64, error)                             { return 0, errUnsupported }
func DiscardErrors(int)                                          {}
func Reconnect(int, netip.AddrPort) error                        { return errUnsupported }
func Disconnect(int) error                                       { return errUnsupported }
func NothingQueued(int) bool                                     { return false }
func ReceiveDrops(int) uint32                                    { return 0 }
func StopJoining(int)                                            {}
func LeaveGroup(int) error                                       { return errUnsupported }
