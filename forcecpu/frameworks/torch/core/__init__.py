"""What the other patches build on: device names, each tensor's placement, and the first request."""
