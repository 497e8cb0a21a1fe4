"""The built-in corpora, `demo` and the public ones."""
