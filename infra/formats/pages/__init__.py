"""Web pages as they were crawled or saved: WARC files and HTML files."""
