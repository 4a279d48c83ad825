"""What the readers of web pages count beside the pages, under the names that the manifest shows."""

NOT_A_PAGE = "not a page: "  # A prefix, which is followed by what the record is instead.
CUT_SHORT = "pages cut short by the crawler"
