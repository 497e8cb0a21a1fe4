"""The bundled generators, and the Ray Tune trainable that trains them."""
