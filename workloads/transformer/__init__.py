"""A transformer's shape, and the time that its kernels take. It knows nothing of parallel training."""
