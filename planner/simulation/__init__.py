"""The simulator contract, its compiled form, and actions as arrays. It may import `support`."""
