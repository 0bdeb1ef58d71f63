"""The shapes that cross every boundary: calls, replies, events, refusals and limits. No I/O."""
