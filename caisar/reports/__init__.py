"""Results as text, JSON, JUnit, HTML and files of witnesses."""
