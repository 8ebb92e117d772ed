"""The two ways to give a link its rate, delay, buffer, loss and jitter: netem and the delay line."""
