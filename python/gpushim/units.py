"""Sizes and times for people to read."""


def size_text(size: float) -> str:
    """As the library prints it: "512 B" or "8.0 GiB"."""
    if size < 1024:
        return f"{size:.0f} B"
    for prefix in "KMGTP":
        size /= 1024
        if round(size, 1) < 1024:
            return f"{size:.1f} {prefix}iB"
    return f"{size / 1024:.1f} EiB"


def time_text(microseconds: float) -> str:
    if microseconds >= 1e6:
        return f"{microseconds / 1e6:.2f} s"
    return f"{microseconds / 1e3:.1f} ms" if microseconds >= 50 else "0 ms"
