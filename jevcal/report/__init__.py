"""The report: one offline page, or Markdown with figures."""
