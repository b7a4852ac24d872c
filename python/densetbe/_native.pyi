from typing import Any

def __getattr__(name: str) -> Any: ...  # the names are listed in python/native
