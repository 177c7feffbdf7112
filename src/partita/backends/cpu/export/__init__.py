"""A compiled program as a C library, with the same code, pool and allocator as in Python."""
