"""The rules that scoring and `transfer` both apply to a generator's input and output."""
