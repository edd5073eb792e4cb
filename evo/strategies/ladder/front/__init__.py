"""Several objectives: `ladder` starts, promotes and breeds by the expected gain to the front."""
