"""An HTML page as a tree, for looking things up in it."""

from html.parser import HTMLParser

VOID = {"meta", "link", "img", "br"}
# A start tag ends any of these that is open.
ENDS = {
    **dict.fromkeys(("td", "th"), ("td", "th")),
    **dict.fromkeys(("dd", "dt"), ("dd", "dt")),
    "tr": ("td", "th", "tr"),
    "tbody": ("td", "th", "tr", "thead"),
}


class Element:
    def __init__(self, tag, attributes=()):
        self.tag, self.attributes, self.content = tag, dict(attributes), []

    @property
    def text(self):
        return "".join(part if isinstance(part, str) else part.text for part in self.content)

    def descendants(self):
        for child in self.content:
            if isinstance(child, Element):
                yield child
                yield from child.descendants()

    def all(self, selector):
        """`selector` is a tag, a .class or an #id."""
        return [
            e
            for e in self.descendants()
            if selector in (e.tag, f"#{e.attributes.get('id')}")
            or selector in [f".{name}" for name in e.attributes.get("class", "").split()]
        ]

    def one(self, selector):
        (element,) = self.all(selector)
        return element

    def rows(self):
        """The text of each cell of a table's body."""
        return [
            [cell.text.rstrip("\n") for cell in row.content] for row in self.one("tbody").all("tr")
        ]


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("document")]

    def handle_starttag(self, tag, attributes):
        while self.open[-1].tag in ENDS.get(tag, ()):
            self.open.pop()
        element = Element(tag, attributes)
        self.open[-1].content.append(element)
        if tag not in VOID:
            self.open.append(element)

    def handle_endtag(self, tag):
        while (closed := self.open.pop().tag) != tag:
            assert closed in {*ENDS, "thead"}, f"</{tag}> while <{closed}> is open"

    def handle_data(self, data):
        self.open[-1].content.append(data)


def read(path):
    parser = Parser()
    parser.feed(path.read_text(encoding="utf-8"))
    (document,) = parser.open
    assert document.one("body").content, "the page is not whole"
    return document
