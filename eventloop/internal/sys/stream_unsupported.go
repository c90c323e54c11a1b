//go:build !linux

package sys

func ReceiveUnix(int, []byte) (int, bool, error) { return 0, false, errUnsupported }
func AtUrgentByte(int) bool                      { return false }
func SendUrgent(int, byte) (int, error)          { return 0, errUnsupported }
func SendRoom(int) (int, bool)                   { return 0, false }
func FINOnClose(int)                             {}
func CanStillSend(int) bool                      { return false }
