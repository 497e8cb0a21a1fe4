"""One training loop for every generator, loss order and critic."""
