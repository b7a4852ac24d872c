"""Splits delimited text into records, by the rules of the C example's csv.c.

The csv module cannot: it reads "1"2 as 12, or in its strict mode refuses a space after a quote.
"""

import contextlib
import re

DELIMITERS = ",;\t|"

# A comment needs its space, as spreadsheets write errors as #N/A.
COMMENTS = re.compile(r"(#( .*)?\n)*")
QUOTED = r'(?: *"[^"]*")+ *'
FIRST_DELIMITER = re.compile(rf"(?:{QUOTED})?[^{DELIMITERS}\n]*([{DELIMITERS}]?)")
FIELD = {d: re.compile(rf'({QUOTED}|(?! *")[^{d}\n]*)([{d}\n])') for d in DELIMITERS}


class Records:
    """Fields come unquoted and trimmed, and without the empty ones at a record's end."""

    def __init__(self, text: str) -> None:
        # Files that were joined have a byte-order mark in the middle.
        self._text = re.sub(r"\r\n?", "\n", text.replace("\ufeff", "")) + "\n"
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
            fields, self._end = self._split(delimiter or self.seen_delimiter)
        return fields

    def unread(self) -> None:
        self._end = self._start

    def split_again(self, delimiter: str) -> list[str]:
        """The last record by another delimiter, or no fields if its quotes rule that one out."""
        with contextlib.suppress(ValueError):
            return self._split(delimiter)[0]
        return []

    def _split(self, delimiter: str) -> tuple[list[str], int]:
        end = self._text.index("\n", self._start) + 1
        if '"' in (line := self._text[self._start : end]):
            fields, end = self._split_with_quotes(delimiter)
        else:
            fields = line.split(delimiter)
        fields = [field.strip() for field in fields]
        while fields and not fields[-1]:
            fields.pop()
        return fields, end

    def _split_with_quotes(self, delimiter: str) -> tuple[list[str], int]:
        fields, position = [], self._start
        while match := FIELD[delimiter].match(self._text, position):
            field = match[1].strip(" ")
            fields.append(re.sub('"("?)', r"\1", field[1:-1]) if field.startswith('"') else field)
            position = match.end()
            if match[2] == "\n":
                return fields, position
        raise ValueError(f"line {self.line}: a quote is never closed, or text follows its close")
