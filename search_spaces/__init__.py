"""The bundled search spaces, as YAML files."""
