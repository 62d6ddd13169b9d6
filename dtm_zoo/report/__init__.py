"""The one report writer: tables in every form, and self-contained pages."""
