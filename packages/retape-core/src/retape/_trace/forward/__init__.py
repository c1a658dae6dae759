"""Forward propagation of derivatives, in place of nested backward passes where it costs less."""
