"""A function for each kind of page. It gathers what the page shows, and names its template."""
