"""A job's summary for people to read: `page.render` makes the web page, `text` the terminal's."""
