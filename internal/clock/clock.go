// Package clock tells the time as one number, which fits in an atomic and never goes back.
package clock

import "time"

// headStart makes a reading of zero long ago, so that a zero field can mean "never".
const headStart = 365 * 24 * time.Hour

var origin = time.Now().Add(-headStart)

// Now reads the clock. A reading means nothing to another process: send it an age, or a [Time].
func Now() time.Duration { return time.Since(origin) }

// Time converts a reading to a time.
func Time(reading time.Duration) time.Time { return origin.Add(reading) }

// Uptime returns how long the process has run.
func Uptime() time.Duration { return Now() - headStart }
