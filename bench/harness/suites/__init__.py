"""Each suite has prepare(bench), which builds and generates what it needs, and measure(bench)."""
