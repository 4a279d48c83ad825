"""Reading report.html back, and collecting the warnings of a run."""

import html.parser

from shardwise.flows.observer import Observer


class Report(html.parser.HTMLParser):
    def __init__(self, out):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.source = (out / "report.html").read_text()
        self.feed(self.source)
        self.text = "".join(text for _, text in self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_endtag(self, tag):
        self.tags.append("/")

    def handle_data(self, text):
        self.texts.append((self.tags[-1] if self.tags else "", text))

    def within(self, tag):
        return [text.strip() for name, text in self.texts if name == tag]


class Warnings(Observer, list):
    def warn(self, text):
        self.append(text)
