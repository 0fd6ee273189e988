"""Results, shown: terminal, HTML, JUnit and Markdown."""
