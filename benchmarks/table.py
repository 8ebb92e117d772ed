"""A benchmark's output."""


class Table:
    """Prints Markdown as it goes, and counts the targets missed."""

    missed = 0

    def __init__(self, title, *columns):
        print(f"\n### {title}\n\n| " + " | ".join((*columns, "met")) + " |\n|" + "---|" * (len(columns) + 1))

    def row(self, *cells, met):
        Table.missed += not met
        print("| " + " | ".join((*cells, "yes" if met else "**no**")) + " |", flush=True)
