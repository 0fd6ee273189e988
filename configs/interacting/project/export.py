"""Export a table as CSV, read it back with the same options, and count the rows that changed."""

import argparse
import csv
import gzip
import os
import tempfile
from datetime import date, datetime
from pathlib import Path

COLUMNS = ["station", "day", "rain"]
TABLE = [
    {"station": "Zürich", "day": date(2024, 3, 1), "rain": 4.5},
    {"station": "Łódź", "day": date(2024, 3, 2), "rain": 0.125},
    {"station": "Bergen", "day": date(2024, 3, 3), "rain": 31.75},
]
FLAGS = {
    "--atomic": "write under another name, then rename",
    "--comment": "begin with a comment line",
    "--crlf": "end lines as Windows does",
    "--day-first": "write dates as 31.12.2024",
    "--decimal-comma": "write numbers as 1,5",
    "--fsync": "wait for the disk",
    "--gzip": "compress the file",
    "--header": "name the columns",
    "--latin-1": "use one byte for each character",
    "--pad-cells": "align the columns",
    "--reversed-columns": "put the last column first",
    "--sorted": "sort the rows by station",
    "--two-decimals": "round numbers",
    "--unquoted": "put no quotes around cells",
}


class Format:
    def __init__(self, flags):
        self.flags = flags
        self.columns = COLUMNS[::-1] if flags.reversed_columns else COLUMNS
        self.date = "%d.%m.%Y" if flags.day_first else "%Y-%m-%d"
        self.point = "," if flags.decimal_comma else "."
        self.encoding = "latin-1" if flags.latin_1 else "utf-8"

    def line(self, row):
        rain = round(row["rain"], 2) if self.flags.two_decimals else row["rain"]
        cells = {
            "station": row["station"],
            "day": row["day"].strftime(self.date),
            "rain": str(rain).replace(".", self.point),
        }
        width = 12 if self.flags.pad_cells else 0
        quote = "" if self.flags.unquoted else '"'
        return ",".join(quote + cells[name].ljust(width) + quote for name in self.columns)

    def row(self, cells):
        cells = dict(zip(self.columns, map(str.strip, cells), strict=True))
        return {
            "station": cells["station"],
            "day": datetime.strptime(cells["day"], self.date).date(),
            "rain": float(cells["rain"].replace(self.point, ".")),
        }

    def write(self, table, path):
        flags = self.flags
        lines = ["# daily rainfall in mm"] if flags.comment else []
        if flags.header:
            lines.append(",".join(self.columns))
        lines += map(self.line, sorted(table, key=str) if flags.sorted else table)
        data = ("\r\n" if flags.crlf else "\n").join(lines).encode(self.encoding)
        written = path.with_suffix(".partial") if flags.atomic else path
        with written.open("wb", buffering=0) as file:
            file.write(gzip.compress(data) if flags.gzip else data)
            if flags.fsync:
                os.fsync(file.fileno())
        written.replace(path)

    def read(self, path):
        opener = gzip.open if self.flags.gzip else open
        with opener(path, "rt", encoding=self.encoding, newline="") as file:
            rows = list(csv.reader(line for line in file if not line.startswith("#")))
        return [self.row(cells) for cells in (rows[1:] if self.flags.header else rows)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, meaning in FLAGS.items():
        parser.add_argument(flag, action="store_true", help=meaning)
    file_format = Format(parser.parse_args())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rain.csv")
        file_format.write(TABLE, path)
        read_back = file_format.read(path)
    print(f"rows changed: {sum(row not in read_back for row in TABLE)}")


if __name__ == "__main__":
    main()
