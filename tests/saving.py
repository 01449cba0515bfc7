"""The ways in which editors and people save one text."""

import gzip

WAYS = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR and blank lines": lambda text: ("\n \n" + text.replace("\n", "\n\n") + "\n\t\n").replace("\n", "\r").encode(),
}
REFUSED_WAYS = {
    "UTF-16 with CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
}
ADVICE = "save it as UTF-8, or unpack it"


def saved(folder, name, content):
    """In a folder whose name has spaces."""
    path = folder / "my own files" / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def shouted(content):
    """With every key in capitals."""
    if isinstance(content, dict):
        return {key.upper(): shouted(value) for key, value in content.items()}
    return list(map(shouted, content)) if isinstance(content, list) else content
