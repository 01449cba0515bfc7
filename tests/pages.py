"""Reading a report without a browser."""

import json
from html.parser import HTMLParser
from xml.etree import ElementTree

HOSTILE = '</script><script>document.title = "broken"</script><!-- <img src=x onerror="document.title = 1"> & é'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.words, self.warnings, self.samples, self.rows = [], [], [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, data):
        tag, attributes = self.tags[-1] if self.tags else ("", {})
        if not data.strip():
            return
        if attributes.get("type") == "application/json":
            self.samples.append(json.loads(data, parse_constant=lambda name: 1 / 0))
        elif tag not in ("script", "style"):
            self.words.append(data.strip())
            self.warnings += [data] * (attributes.get("class") == "warning")
            if tag in ("th", "td"):
                self.rows[-1].append(data.strip())


def picture(samples, frame):
    return "\n".join(samples["pieces"][piece] for piece in frame["picture"])


def words(svg):
    """Its texts, in the order in which they are drawn. It must be well-formed XML."""
    return [each.text for each in ElementTree.fromstring(svg).findall(".//{*}text") if each.text]
