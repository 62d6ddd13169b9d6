"""Thin fronts for other toolkits. Each module imports only its own."""
