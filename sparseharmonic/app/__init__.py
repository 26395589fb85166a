"""The application: projects in folders, with their files, commands and page. The library needs none of it."""
