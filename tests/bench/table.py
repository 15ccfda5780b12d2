"""Figures as Markdown tables: the median of the runs, and their range."""
import math
from statistics import median


def number(value):
    if value == 0 or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.{min(2 - math.floor(math.log10(abs(value))), 4)}f}"


def spread(values):
    values = [value for value in values if value is not None]
    if not values:
        return ""
    low, high = number(min(values)), number(max(values))
    return low if low == high else f"{number(median(values))} ({low} to {high})"


def print_table(heading, rows):
    for row in (heading, ["---"] * len(heading), *rows):
        cells = (spread(cell) if isinstance(cell, list) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |")
    print(flush=True)
