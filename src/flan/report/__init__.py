"""Tables and the HTML page, from records alone."""
