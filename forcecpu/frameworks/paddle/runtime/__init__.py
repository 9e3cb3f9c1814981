"""The GPU runtime: availability, properties, memory, streams, graphs and profilers."""
