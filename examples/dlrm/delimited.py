"""The records of delimited text that may have comments, and a title with another delimiter."""

import contextlib
import csv
import io
import re

DELIMITERS = ",;\t|"

# A comment needs its space, as spreadsheets write errors as #N/A.
COMMENTS = re.compile(r"(#( .*)?\n)*")
FIRST_DELIMITER = re.compile(rf'(?: *"[^"]*")*[^{DELIMITERS}\n]*([{DELIMITERS}]?)')
# The csv module's strict mode, which keeps "1"2 from becoming 12, refuses these too.
SPACES_AFTER_QUOTE = re.compile(rf'" +(?=[{DELIMITERS}\n])')


class Records:
    """Fields come unquoted and trimmed, and without the empty ones at a record's end."""

    def __init__(self, text: str) -> None:
        # Files that were joined have a byte-order mark in the middle.
        text = io.StringIO(text.replace("\ufeff", "") + "\n", newline=None).read()
        self._text = SPACES_AFTER_QUOTE.sub('"', text)
        self._lines = io.StringIO(self._text)
        self._start = self._end = 0
        self.seen_delimiter = ","

    @property
    def line(self) -> int:
        return self._text.count("\n", 0, self._start) + 1

    def read(self, delimiter: str | None) -> list[str]:
        """The next record that is neither empty nor a comment, or no fields at the end.

        Without a delimiter, it takes the first that it meets, and keeps it in `seen_delimiter`.
        """
        fields: list[str] = []
        while not fields:
            comments = COMMENTS.match(self._text, self._end)
            self._start = comments.end() if comments else self._end
            if self._start == len(self._text):
                break
            if delimiter is None:
                first = FIRST_DELIMITER.match(self._text, self._start)
                self.seen_delimiter = (first and first[1]) or ","
            fields = self._split(delimiter or self.seen_delimiter)
            self._end = self._lines.tell()
        return fields

    def unread(self) -> None:
        self._end = self._start

    def split_again(self, delimiter: str) -> list[str]:
        """The last record by another delimiter, or no fields if its quotes rule that one out."""
        with contextlib.suppress(ValueError):
            return self._split(delimiter)
        return []

    def _split(self, delimiter: str) -> list[str]:
        self._lines.seek(self._start)
        reader = csv.reader(self._lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            fields = [field.strip() for field in next(reader)]
        except csv.Error as error:
            raise ValueError(
                f"line {self.line}: a quote is never closed, or text follows its close ({error})"
            ) from None
        while fields and not fields[-1]:
            fields.pop()
        return fields
