"""Helpers for asyncio: background work, batches, and fair shares of the process."""
