"""Sources as workers see them: unpacking, surveying and sampling."""
