"""The two link back ends, netem and the delay line. Each applies a link's rate, delay, buffer, loss and jitter."""
