"""Memory and launches on each kind of device. Native libraries load on first use."""
