package directive

// Before returns the same options, each of which first calls f. It is for a feature that any of its options turns on.
func (o Options) Before(f func()) Options {
	wrapped := make(Options, len(o))
	for name, option := range o {
		wrapped[name] = func(l Line) error {
			f()
			return option(l)
		}
	}
	return wrapped
}
